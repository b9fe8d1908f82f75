"""Which broker commands use, short of the system service, which test_systemd.py has."""

import json
import re

import pytest

from harness import need_root, run, scratch
from harness.follower import Follower

OWNER, AUDITOR = 41100, 41101


@pytest.fixture(params=["the same user", "another user"])
def setting(request, make_broker):
    """A broker, and the options of a caller who has a store of their own and knows its socket."""
    if request.param == "another user":
        need_root()
        broker, uid = (
            make_broker(uid=OWNER, config={"roles": {"admin": {"users": [AUDITOR]}}}),
            AUDITOR,
        )
    else:
        broker, uid = make_broker(), None
    home = scratch(uid)
    caller = {"uid": uid, "cwd": home, "env": {"HOME": home, "CHIT_HOME": None}}
    broker.chit("init", "--key-file", "key", **caller)
    assert (home / ".local/state/chit/chit.db").exists()
    return broker, caller


def test_every_command_reads_the_broker_on_the_socket(setting):
    broker, caller = setting
    expected = {broker.json("status")["broker"]}
    for command in "export", "verify", "report", "key", "log", "checkpoint":
        done = broker.chit("audit", command, "--json", **caller)
        assert set(re.findall(r"\bb-[0-9a-f]{16}\b", done.stdout)) == expected, command
        if command in ("verify", "report"):
            assert done.stderr.startswith(f"Using the broker on {broker.runtime_dir}.\n")
    assert "set CHIT_HOME" in broker.chit("backup", "copy.db", check=1, **caller).stderr
    assert not (caller["cwd"] / "copy.db").exists()


FOLLOW_STARTS = "audit", "log", "--follow", "--json", "--event", "broker.start"


def check_sees_next_start(follower, broker):
    follower.hear("trying again")
    broker.start()
    follower.wait_lines(2)
    assert list(map(json.loads, follower.lines)) == broker.records("broker.start")


def test_a_follower_waits_out_a_restart(setting):
    broker, caller = setting
    with Follower(broker, *FOLLOW_STARTS, **caller) as follower:
        follower.wait_lines(1)
        broker.stop()
        check_sees_next_start(follower, broker)


def test_a_follower_may_start_before_the_broker(broker, tmp_path):
    broker.stop()
    with Follower(broker, *FOLLOW_STARTS, env={"HOME": tmp_path, "CHIT_HOME": None}) as follower:
        check_sees_next_start(follower, broker)


def test_a_follower_says_what_an_archive_took_from_it(broker, tmp_path):
    with Follower(broker, *FOLLOW_STARTS) as follower:
        follower.wait_lines(1)
        with follower.paused():
            broker.add_secret("api", "a-secret-of-some-length", "https://api.test")
            through = broker.json("audit", "archive", tmp_path / "archive")["through"]
        follower.hear(f"to {through} were archived meanwhile")


IN_A_CONTAINER = f"""
mount -t tmpfs -o mode=0755 volumes /var/lib
mount -t tmpfs -o mode=0755 run /run
install -d -g {OWNER} -m 2770 /var/lib/chit/state
install -d -o {OWNER} /var/lib/chit/run
export CHIT_HOME=/var/lib/chit/state CHIT_RUNTIME_DIR=/var/lib/chit/run
exec setpriv --reuid {OWNER} --regid {OWNER} --clear-groups sh -ec '
    chit init --key-file key; trap "chit stop" EXIT; chit secret list --json'
"""


def test_a_container_starts_the_broker_on_a_volume_that_it_does_not_own():
    need_root()
    done = run("unshare", "--mount", "sh", "-ec", IN_A_CONTAINER, cwd=scratch(OWNER))
    assert json.loads(done.stdout) == []
