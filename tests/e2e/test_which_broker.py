"""With only CHIT_RUNTIME_DIR set, no command mistakes a personal store for that broker's."""

import json
import re
import signal

import pytest

from harness import need_root, scratch, wait_for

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


def follow_starts(broker, caller, shown, count):
    with shown.open("w") as out:
        flags = "--follow", "--json", "--event", "broker.start,broker.init"
        follower = broker.spawn("audit", "log", *flags, stdout=out, **caller)

    def has_shown(count):
        assert follower.poll() is None, follower.stderr.read()
        return shown.read_text().count("\n") >= count

    with follower:
        if broker.process:
            wait_for(lambda: has_shown(count - 1), "the earlier records")
            broker.stop()
        assert any("trying again" in line for line in follower.stderr)
        broker.start()
        wait_for(lambda: has_shown(count), "the record of the new start")
    return [json.loads(line) for line in shown.read_text().splitlines()]


def test_a_follower_waits_out_a_restart(setting, tmp_path):
    broker, caller = setting
    shown = follow_starts(broker, caller, tmp_path / "shown", 3)
    assert shown == broker.records("broker.init") + broker.records("broker.start")


def test_a_follower_may_start_before_the_broker(broker, tmp_path):
    broker.stop()
    caller = {"env": {"HOME": tmp_path, "CHIT_HOME": None}}
    assert len(follow_starts(broker, caller, tmp_path / "shown", 3)) == 3


def test_a_follower_says_what_an_archive_took_from_it(broker, tmp_path):
    with broker.spawn("audit", "log", "--follow", "--json") as follower:
        follower.stdout.readline()
        follower.send_signal(signal.SIGSTOP)
        broker.add_secret("api", "a-secret-of-some-length", "https://api.test")
        through = broker.json("audit", "archive", tmp_path / "archive")["through"]
        follower.send_signal(signal.SIGCONT)
        assert f"to {through} were archived meanwhile" in follower.stderr.readline()
