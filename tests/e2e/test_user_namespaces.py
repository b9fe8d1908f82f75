"""Where user namespaces are refused, `chit run` names the cause and the fix.

No kernel with Ubuntu's restriction is at hand, so its sysctl and bubblewrap's refusal are
stand-ins. Nothing here loads a profile."""

import re
import shutil

import pytest
from harness import NOBODY, ROOT, need, need_root, run, scratch
from harness.process import BUILD, SYSTEM_PATH

PROFILE = ROOT / "deploy/apparmor/chit"
OPEN = {"name": "open", "origin": "https://api.test", "allow": [{"http": "GET", "path": "/"}]}
AS_ON_UBUNTU = """
mount -t tmpfs sysctls /proc/sys/kernel
echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
exec setpriv --reuid 65534 --regid 65534 --clear-groups "$@"
"""


@pytest.fixture(scope="module")
def broker(make_shared_broker):
    need_root()
    broker = make_shared_broker(uid=NOBODY)
    broker.apply(OPEN)
    return broker


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def hint_of_run(broker, *wrapper, chit="chit", env=None, uid=None):
    command = *wrapper, chit, "run", "--grant", "open", "--", "true"
    options = {"env": {**broker.env, **(env or {})}, "cwd": scratch(NOBODY), "uid": uid}
    said = run(*command, check=1, **options).stderr
    assert said.startswith("bwrap: "), said
    return re.search("hint: (.*)", said)[1]


def test_a_limit_of_zero(broker):
    limit = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'
    wrapper = "unshare", "--map-current-user", "--keep-caps", "sh", "-ec", limit, "sh"
    drop = "setpriv", "--inh-caps=-all", "--ambient-caps=-all"
    assert "user.max_user_namespaces is 0" in hint_of_run(broker, *wrapper, *drop, uid=NOBODY)


def test_a_user_with_no_id(broker):
    assert "has no id" in hint_of_run(broker, "unshare", "--user", uid=NOBODY)


def test_a_run_that_works_starts_bubblewrap_once(broker, tmp_path):
    calls = scratch(NOBODY) / "calls"
    script(tmp_path / "bwrap", f'echo >>{calls}; exec {need("bwrap")} "$@"')
    broker.run("open", "true", env={"PATH": f"{tmp_path}:{SYSTEM_PATH}"})
    assert calls.read_text() == "\n"


def test_ubuntus_restriction_gets_a_command_that_installs_the_profile(broker, tmp_path):
    tree, tools = scratch(), scratch()
    for folder in "bin", "share":
        shutil.copytree(BUILD / folder, tree / folder)
    script(tools / "bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    script(tools / "sudo", f'echo "$@" >>{tmp_path}/sudo; test $1 != tee || /bin/cat')
    env = {"PATH": f"{tools}:{SYSTEM_PATH}"}
    wrapper = "unshare", "--mount", "sh", "-ec", AS_ON_UBUNTU, "sh"
    hint = hint_of_run(broker, *wrapper, chit=tree / "bin/chit", env=env)
    cause, command = hint.split("install chit's: ")
    assert "AppArmor" in cause and "kernel.apparmor_restrict_unprivileged_userns=1" in cause
    written = run("sh", "-ec", command, env=env).stdout
    assert written == PROFILE.read_text().replace('"/usr/bin/chit"', f'"{tree}/bin/chit"')
    assert (tmp_path / "sudo").read_text() == (
        "tee /etc/apparmor.d/chit\napparmor_parser -r /etc/apparmor.d/chit\n"
    )
