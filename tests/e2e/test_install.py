"""chit, installed from its Debian package and from a clone, runs the main job."""

import os
import shutil
import subprocess

import pytest
from harness import NOBODY, ROOT, git, need, need_root, run, scratch, spawn
from harness.machine import BUILD_DEADLINE, build_package
from harness.process import CACHE, SYSTEM_PATH

pytestmark = pytest.mark.release_only

MAIN_JOB = """
chit init --key-file key
trap 'chit stop' EXIT
chit serve --ca-file "$CA" --connect-to "forge.test:443:127.0.0.1:$PORT" 2>log &
until chit status >/dev/null 2>&1; do kill -0 $!; sleep 0.05; done
chit secret add forge --origin https://forge.test
chit template apply push-branch.json
mkdir work; cd work
chit run --grant push-branch:repo=acme/app --ttl 30m -- sh -ec '
    git clone https://forge.test/acme/app.git .
    git -c user.name=Agent -c user.email=agent@example.invalid commit --allow-empty -m Fix
    git push origin HEAD:agent/fix
    ! git push origin HEAD:main'
chit audit log --last
chit audit verify
"""

# Writes to the system's directories land in memory, and mounts hide systemd and AppArmor.
THROWAWAY_SYSTEM = """
mount -t tmpfs layers "$0"
for dir in usr etc var; do
    mkdir "$0/$dir" "$0/$dir.work"
    mount -t overlay overlay -o "lowerdir=/$dir,upperdir=$0/$dir,workdir=$0/$dir.work" /$dir
done
mount -t tmpfs -o mode=0755 run /run
test ! -d /sys/kernel/security || mount -t tmpfs none /sys/kernel/security
echo ready
exec cat
"""

# The kernel's restriction is a stand-in, and the parser does all but load or unload a profile.
WITH_APPARMOR = """
mount -t tmpfs sysctls /proc/sys/kernel
echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
exec "$@"
"""
PARSER = """#!/bin/sh
echo "$@" >>{log}
exec {parser} --skip-kernel-load --skip-cache "$@"
"""


def check_main_job(ca, forge, path, enter=(), uid=None):
    forge.create("acme/app")
    main = forge.refs("acme/app")["refs/heads/main"]
    home = scratch(uid)
    shutil.copy(ROOT / "deploy/demo/push-branch.json", home)
    env = {"PATH": path, "HOME": home, "CA": ca.path, "PORT": forge.port}
    log = run(*enter, "sh", "-ec", "cd;" + MAIN_JOB, env=env, input=forge.token).stdout
    refs = forge.refs("acme/app")
    assert refs["refs/heads/main"] == main != refs["refs/heads/agent/fix"]
    assert "refs/heads/agent/fix" in log


@pytest.fixture(scope="module")
def package():
    return build_package()


@pytest.fixture(scope="module")
def installed(package):
    """The words that run a command on a view of this system where dpkg has installed chit."""
    need_root()
    namespace = ["unshare", "--mount", "sh", "-ec", THROWAWAY_SYSTEM, scratch()]
    with spawn(*namespace, stdin=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == "ready\n", holder.stderr.read()
        enter = ["nsenter", "--mount", "--target", holder.pid]
        run(*enter, "dpkg", "--force-unsafe-io", "--no-triggers", "--install", package)
        yield enter


def as_user(user):
    return ["setpriv", "--reuid", user, "--regid", user, "--clear-groups"]


def test_the_package_names_what_it_needs(package):
    depends = run("dpkg-deb", "--field", package, "Depends").stdout
    for name in "bubblewrap", "ca-certificates", "libsodium", "libmicrohttpd", "libcurl":
        assert name in depends


def test_from_the_package_as_an_ordinary_user(ca, forge, installed):
    check_main_job(ca, forge, SYSTEM_PATH, [*installed, *as_user(NOBODY)], NOBODY)


def test_the_package_creates_the_user_and_its_directories(installed):
    need("systemd-sysusers")
    listing = run(*installed, "stat", "-c", "%U %a", "/var/lib/chit/state", "/var/lib/chit/run")
    assert listing.stdout == "chit 700\nchit 711\n"


def test_the_profile_is_installed_only_where_the_parser_takes_it(installed, tmp_path):
    parser, log = need("apparmor_parser"), tmp_path / "log"
    is_new = int(run(parser, "--version").stdout.split()[3].split(".")[0]) >= 4
    (tmp_path / "apparmor_parser").write_text(PARSER.format(log=log, parser=parser))
    (tmp_path / "apparmor_parser").chmod(0o755)

    def profiles_after(script, *args):
        restricted = "unshare", "--mount", "sh", "-ec", WITH_APPARMOR, "sh"
        env = {"PATH": f"{tmp_path}:{SYSTEM_PATH}"}
        run(*installed, *restricted, f"/var/lib/dpkg/info/chit.{script}", *args, env=env)
        return run(*installed, parser, "--skip-cache", "--names", "/etc/apparmor.d").stdout.split()

    assert ("chit" in profiles_after("postinst", "configure")) == is_new
    assert ("--replace /etc/apparmor.d/chit" in log.read_text()) == is_new
    assert "chit" not in profiles_after("prerm", "remove")


@pytest.mark.parametrize("scope", ["system", "user"])
def test_systemd_accepts_the_unit(installed, scope):
    unit = f"/usr/lib/systemd/{scope}/chit.service"
    command = [need("systemd-analyze"), f"--{scope}", "verify", "--recursive-errors=no", unit]
    result = run(*installed, *command, env={"XDG_RUNTIME_DIR": scratch(), "PATH": SYSTEM_PATH})
    assert "chit" not in result.stderr


def test_from_a_clone(ca, forge, tmp_path):
    clone, prefix = tmp_path / "clone", tmp_path / "prefix"
    git("clone", ROOT.as_uri(), clone)
    # With the settings of tests/build, ccache already has most of the objects.
    cached = {"CCACHE_DIR": CACHE / "ccache", "CCACHE_BASEDIR": clone}
    env = {**cached, "CMAKE_C_COMPILER_LAUNCHER": shutil.which("ccache")}
    options = {"env": env, "cwd": clone, "timeout": BUILD_DEADLINE}
    werror = ["-DCHIT_WERROR=ON"] if os.environ.get("CI") == "true" else []
    run("cmake", "-S", ".", "-B", "build", "-G", "Ninja", *werror, **options)
    run("cmake", "--build", "build", **options)
    run("cmake", "--install", "build", "--prefix", prefix, **options)
    shutil.rmtree(clone)
    check_main_job(ca, forge, f"{prefix}/bin:{SYSTEM_PATH}")
