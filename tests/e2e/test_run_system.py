"""What a sandbox has of the host's system: /etc, the trust stores, the shell and the home."""

import hashlib
import shlex
import shutil
import subprocess

import pytest

from harness import need, need_root, program, run, scratch
from harness.sandbox import USERS, converse, stock, variables

SECRET = "5ec7e7-0f-the-host"


@pytest.fixture(scope="module", params=USERS)
def host(request, make_shared_broker, forge):
    return stock(make_shared_broker(uid=request.param), forge)


class Etc:
    """A stand-in for the host's /etc and dpkg's list, which only its own commands see."""

    def __init__(self, host):
        need_root()
        self.host, self.dir, self.status = host, scratch(), scratch() / "status"
        self.status.write_text("Package: tool\nConffiles:\n")
        for name in "passwd", "group", "ld.so.cache", "profile":
            shutil.copy(f"/etc/{name}", self.dir)

    def put(self, name, text, mode=0o644, shipped=None):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        if shipped is not None:
            with self.status.open("a") as status:
                status.write(f" /etc/{name} {hashlib.md5(shipped.encode()).hexdigest()}\n")

    def command(self, script, *flags):
        uid = self.host.uid or 0
        chit = shlex.join(map(str, [program("chit"), "run", *flags, "--", "sh", "-ec", script]))
        outer = f"""mount --bind {self.dir} /etc; mount --bind {self.status} /var/lib/dpkg/status
            exec setpriv --reuid {uid} --regid {uid} --clear-groups {chit}"""
        return "unshare", "--mount", "sh", "-ec", outer

    def run(self, script, *flags, **env):
        env = {**self.host.env, "HOME": scratch(self.host.uid), **env}
        return run(*self.command(script, *flags), env=env, cwd=scratch(self.host.uid)).stdout


def test_etc_has_what_packages_shipped_or_the_list_names_and_no_credential(host):
    etc = Etc(host)
    etc.put("tool/shipped.conf", "mark\n", shipped="mark\n")
    etc.put("fonts/local.conf", "mark\n# password = an-example\nkey = value\ntoken=$TOKEN\n")
    etc.put("tool/edited.conf", f"mark {SECRET}\n", shipped="mark\n")
    etc.put("tool/added.conf", f"mark {SECRET}\n")
    etc.put("tool/closed.conf", f"mark {SECRET}\n", 0o640, shipped=f"mark {SECRET}\n")
    etc.put("fonts/closed/open.conf", f"mark {SECRET}\n")
    (etc.dir / "fonts/closed").chmod(0o750)
    etc.put("tool/vendor.conf", f"api_key: {SECRET}\n", shipped=f"api_key: {SECRET}\n")
    etc.put("bash.bashrc", f"export GH_TOKEN='{SECRET}'\n")
    etc.put("php/8/cli/php.ini", f'session.save_path = "tcp://me:{SECRET}@cache"\n')
    etc.put("php/8/cli/more.ini", f"path = tcp://cache?auth={SECRET}\n")
    etc.put("fonts/a.conf", f"env[DB_PASS] = {SECRET}\n")
    etc.put("zsh/zshenv", f"# export A=ghp_0123456789abcdef{SECRET}\n")
    etc.put("zsh/zprofile", f"A=https://0123456789abcdef0123@index/{SECRET}\n")
    for name in "R/Renviron.site", "php/8/fpm/www.conf", "chromium/policies/enrollment/Token":
        etc.put(name, SECRET)
    etc.put("java/store.xml", f"<password>{SECRET}</password>\n")
    etc.put("ssl/certs/server.pem", f"-----BEGIN EC PRIVATE KEY-----\n{SECRET}\n")

    found = etc.run(f"grep -rlE '^mark|{SECRET}' /etc | sort").split()
    assert found == ["/etc/fonts/local.conf", "/etc/tool/shipped.conf"]


def test_etc_follows_the_host_and_obeys_hide_and_mount(host):
    etc, script = Etc(host), "cat /etc/fonts/a /etc/own /etc/hosts 2>/dev/null | grep -v : || :"
    etc.put("fonts/a", "first\n")
    etc.put("own", "own\n")
    assert etc.run(script).startswith("first\n127.")
    etc.put("fonts/a", "again\n")
    assert etc.run(script).startswith("again\n127.")
    assert etc.run(script, "--hide", "/etc/fonts").startswith("127.")
    assert etc.run(script, "-m", "/etc/own", "-m", "/etc/own:/etc/hosts") == "again\nown\nown\n"


def test_etc_lacks_the_key_file_wherever_it_lies(make_broker):
    etc = Etc(make_broker())
    etc.put("fonts/key", SECRET)
    (etc.host.home / "config.json").write_text('{"key_file": "/etc/fonts/key"}')
    assert etc.run("ls /etc/fonts") == ""


def test_a_new_copy_of_etc_leaves_a_running_sandbox_its_own(host):
    command = ("run", "--", "sh", "-c", "echo up; read _; test -s /etc/profile && echo kept")
    with host.spawn(*command, cwd=scratch(host.uid), stdin=subprocess.PIPE) as sandbox:
        assert sandbox.stdout.readline() == "up\n"
        host.run([], "test ! -e /etc/profile", "--hide", "/etc/profile")
        assert converse(sandbox) == "kept"


def test_man_finds_its_settings(host):
    need("man")
    done = host.run([], r"printf '.TH A 1\n.SH NAME\nfound\n' | man -l -")
    assert "found" in done.stdout and done.stderr.startswith("chit: task")


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh"])
def test_a_login_shell_keeps_the_path(host, shell):
    tools = scratch(host.uid)
    script = f"""echo "$PATH"; {need(shell)} -lc 'echo "$PATH"'"""
    env = {"PATH": f"{tools}:/absent:/usr/bin:/bin"}
    seen = host.run([], script, "-m", tools, env=env).stdout.split()
    assert seen == [f"/run/chit:{tools}:/usr/bin:/bin:/usr/local/bin"] * 2


def test_the_shell_is_the_users(host):
    etc, zsh, uid = Etc(host), need("zsh"), host.uid or 0
    script = 'getent passwd $(id -u) | cut -d: -f7; echo "$SHELL"'
    etc.put("passwd", f"me:x:{uid}:{uid}::/home/me:{zsh}\n")
    assert etc.run(script).split() == [zsh, zsh]
    assert etc.run(script, SHELL="/bin/dash").split() == [zsh, "/bin/dash"]
    etc.put("passwd", f"me:x:{uid}:{uid}::/home/me:/usr/sbin/nologin\n")
    assert etc.run(script, SHELL="/absent/fish").split() == ["/bin/bash", "/bin/bash"]


def test_paths_work_with_and_without_the_link_to_the_home(host):
    real, link = scratch(host.uid), scratch(host.uid) / "me"
    link.symlink_to(real)
    run("mkdir", real / "project", real / "bin", uid=host.uid)
    (real / "bin/tool").write_text("#!/bin/sh\necho ran\n")
    (real / "bin/tool").chmod(0o755)
    (real / "project/private").write_text(SECRET)
    (real / ".npmrc").write_text("ignore-scripts=true\n")
    script = f"""echo $HOME; tool; {real}/bin/tool; echo kept > ~/project/file
        cat {real}/.npmrc ~/.npmrc private ~/project/private"""
    flags = ("-m", "~/bin", "--hide", "~/project/private")
    env = {"HOME": link, "PATH": f"{link}/bin:/usr/bin"}
    seen = host.run([], script, *flags, cwd=link / "project", env=env).stdout.split()
    assert seen == [str(link), "ran", "ran", *["ignore-scripts=true"] * 2]
    assert (real / "project/file").read_text() == "kept\n"


@pytest.mark.release_only
def test_a_task_and_its_subtask_each_have_their_own_ca_in_every_store(host):
    need("keytool"), need("certutil")
    home = scratch(host.uid)
    jdk = home / ".sdkman/candidates/java/8/jre/lib/security"
    jdk.mkdir(parents=True)
    (jdk / "cacerts").write_text("the vendor's")
    (jdk / "java.policy").write_text("policy\n")
    work = scratch(host.uid)
    (work / "stores").write_text(
        f"""set -e; cat {jdk}/java.policy; echo $CHIT_TASK
        subject() {{ openssl x509 -noout -subject | grep -o 't-.*'; }}
        subject < /etc/ssl/certs/ca-certificates.crt
        certutil -d sql:$HOME/.pki/nssdb -L -n chit:task -a | subject
        keytool -exportcert -rfc -alias chit -storepass changeit -keystore {jdk}/cacerts | subject
        cmp {jdk}/cacerts /etc/ssl/certs/java/cacerts
        """
    )
    script = """certutil -d sql:$HOME/.pki/nssdb -N --empty-password
        sh stores; chit-shim subtask --grant api -- sh stores"""
    seen = host.run("api", script, "-m", "~/.sdkman", cwd=work, env={"HOME": home}).stdout.split()
    assert seen == ["policy", *[seen[1]] * 4, "policy", *[seen[6]] * 4] and seen[1] != seen[6]
    assert (jdk / "cacerts").read_text() == "the vendor's"


def test_a_jdk_in_the_checkout_trusts_the_task_and_stays_as_it_was(host):
    work = scratch(host.uid)
    store = work / "env/lib/security/cacerts"
    run("sh", "-c", f"mkdir -p {store.parent}; echo vendor > {store}", uid=host.uid)
    script = f"cmp {store} /run/chit/cacerts; chit-shim subtask --grant api -- true"
    done = host.run("api", script, cwd=work, env={"JAVA_HOME": work / "env"})
    assert store.read_text() == "vendor\n" and "changed" not in done.stderr


@pytest.mark.parametrize(
    "given, region", [([], "us-east-1"), (["-e", "AWS_DEFAULT_REGION=eu-west-3"], "eu-west-3")]
)
def test_aws_clients_always_have_a_region(host, given, region):
    inside = variables(host.run([], "env", *given).stdout)
    assert inside["AWS_REGION"] == inside["AWS_DEFAULT_REGION"] == region


def test_the_region_of_a_mounted_aws_config_stands(host):
    config = scratch() / "config"
    config.write_text("[default]\nregion = eu-west-3\n")
    assert "AWS_REGION" not in host.run([], "env", "-m", f"{config}:~/.aws/config").stdout
