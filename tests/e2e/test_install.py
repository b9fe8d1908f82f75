"""chit, installed from its Debian package and from a clone, runs the main job."""

import os
import re
import shutil
import subprocess

import pytest
from harness import NOBODY, ROOT, git, need, need_root, run, scratch, spawn
from harness.process import BUILD, CACHE, SYSTEM_PATH

pytestmark = pytest.mark.release_only
BUILD_DEADLINE = 1500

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

# Writes to the system's directories land in memory, and /run hides any running systemd.
THROWAWAY_SYSTEM = """
mount -t tmpfs layers "$0"
for dir in usr etc var; do
    mkdir "$0/$dir" "$0/$dir.work"
    mount -t overlay overlay -o "lowerdir=/$dir,upperdir=$0/$dir,workdir=$0/$dir.work" /$dir
done
mount -t tmpfs -o mode=0755 run /run
echo ready
exec cat
"""

# What systemd would do for the unit, but for its confinement.
SERVICE_MANAGER = """
systemctl() {
    install -d -o chit -m 0700 /run/credentials
    systemd-creds decrypt /etc/credstore.encrypted/chit-key /run/credentials/chit-key
    chown chit /run/credentials/chit-key
    echo '{"roles": {"launchers": [{"users": ["nobody"], "templates": ["push-*"]}]}}' \\
        >"$CHIT_HOME/config.json"
    (umask 077; CREDENTIALS_DIRECTORY=/run/credentials exec \\
        setpriv --reuid chit --regid chit --clear-groups chit serve) &
    trap 'chit stop' EXIT
    until chit status >/dev/null 2>&1; do kill -0 $!; sleep 0.05; done
}
test -s /etc/machine-id || openssl rand -hex 16 >/etc/machine-id
"""

LAUNCH = """
echo a-token-of-some-length | chit secret add forge --origin https://forge.test
chit template apply push-branch.json
env -u CHIT_HOME setpriv --reuid nobody --regid nogroup --clear-groups \\
    chit run --grant push-branch:repo=acme/app -- chit-shim token push-branch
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
    need("dpkg-shlibdeps"), need("file")
    folder = scratch()
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder, timeout=BUILD_DEADLINE)
    return next(folder.glob("chit_*.deb"))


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


def test_the_documented_set_up_serves_a_launcher(installed, tmp_path):
    manual = (ROOT / "docs/operations.md").read_text()
    steps = re.search(r"## The system service.*?```sh\n(.*?)```", manual, re.DOTALL)[1]
    steps = re.sub(r".*asks for a passphrase\n", "", steps)
    shutil.copy(ROOT / "deploy/demo/push-branch.json", tmp_path)
    script = f"cd {tmp_path}" + SERVICE_MANAGER + steps + LAUNCH
    assert "chit_v1_" in run(*installed, "sh", "-ec", script, env={"PATH": SYSTEM_PATH}).stdout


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
