"""The operational log never holds the broker up, and never grows without bound."""

import contextlib
import json
import os
import socket
import stat
import tty

import pytest

from harness import need_root, run, wait_for
from harness.sandbox import OTHER

LOG_MAX = 4 << 20


def terminal():
    master, slave = os.openpty()
    tty.setraw(slave)
    return master, slave


def socket_pair():
    return [end.detach() for end in socket.socketpair()]


def fill(fd):
    os.set_blocking(fd, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(fd, b"\n" * 512)
    os.set_blocking(fd, True)


def gateway_writes(broker, lines):
    """Writes to a gateway's standard error, as its libraries may. Only root can reach it."""
    with open(f"/proc/{broker.gateways()[0]}/fd/2", "wb") as stream:
        stream.write(lines)


@pytest.fixture(params=[os.pipe, socket_pair, terminal])
def unread(request, make_broker):
    """A broker whose standard error is full, and the other end of that."""
    broker, (reader, writer) = make_broker(start=False), request.param()
    fill(writer)
    broker.process = broker.spawn("serve", *broker.flags, stderr=writer)
    os.close(writer)
    wait_for(broker.listening)
    broker.apply(OTHER)
    with open(reader, "rb") as stream:
        yield broker, stream


def test_a_broker_whose_log_is_not_read_serves_and_stops(unread):
    broker, _ = unread
    for _ in range(3):
        task = broker.task("other")
        assert task.get("https://other.test/").status == 200
        task.end()
    broker.stop()
    assert broker.records("broker.stop")


def test_dropped_lines_are_counted_and_said(unread):
    need_root()
    broker, stream = unread
    task, line = broker.task("other"), b'{"event":"noise","text":"%b"}\n' % (b"x" * 100)
    assert task.get("https://other.test/").status == 200
    gateway_writes(broker, line * 10000)
    assert task.get("https://other.test/").status == 200
    assert "lines dropped" in broker.chit("status").stdout
    events = (json.loads(text) for text in stream if text.strip())
    kept = 0
    while (event := next(events))["event"] != "log.dropped":
        kept += event["event"] == "noise"
    assert 0 < kept < 10000 <= kept + event["lines"]
    assert broker.json("status")["log_lines_dropped"] == event["lines"]
    broker.stop()


def test_broker_log_is_kept_to_two_files(make_broker):
    broker = make_broker(start=False).on_demand()
    broker.apply(OTHER)
    log, older = broker.home / "broker.log", broker.home / "broker.log.1"
    for turn in b"12":
        with log.open("ab") as file:
            file.write(bytes([turn]) * (LOG_MAX - file.tell() - 1) + b"\n")
        task = broker.task("other")
        assert task.id in log.read_text() and log.stat().st_size < 10000
        assert older.read_bytes().count(turn) > LOG_MAX - 10000
    assert sorted(broker.home.glob("broker.log*")) == [log, older]
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    log.unlink()
    assert broker.task("other").id in log.read_text()


def test_the_broker_starts_on_demand_with_no_room_for_its_log_or_its_lock(make_broker):
    """The store is elsewhere, behind a link, so that only these two files meet the full disk."""
    broker = make_broker(start=False)
    kept = broker.dir / "kept"
    broker.home.rename(kept)
    broker.home.mkdir()
    script = """mount -t tmpfs -o size=64k,nr_inodes=8,mode=700 chit "$CHIT_HOME"; cd "$CHIT_HOME"
        cp "$0/config.json" .; ln -s "$0/chit.db" .; touch chit.db.lock
        cat /dev/zero >filler || for n in $(seq 8); do touch $n || break; done
        mv "$1" "$1.right"; openssl rand -hex 32 >"$1"
        chit task list 2>&1 || mv "$1.right" "$1"
        chit task list; ls; chit status
        rm filler [1-8]; chit stop; cat broker.log"""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = ["unshare", "--mount", *as_root, "sh", "-c", script, kept, broker.key_file]
    shown = run(*command, env=broker.env).stdout
    assert "the broker did not start: wrong key file" in shown
    assert "start.lock" not in shown and "The broker is ready" in shown
    assert "lines dropped" in shown and '"event":"log.dropped"' in shown
