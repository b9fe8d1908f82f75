"""The keeper trusts nothing that a gateway says. Here the test itself plays the gateway."""

import contextlib
import copy
import itertools
import json
import os
import random
import socket
import struct

import pytest

from harness import program, scratch
from harness.client import connect_unix
from harness.process import DEADLINE
from harness.scopes import API, API_KEY, api_template, with_api

# Hands its channel to the test, and takes the connection that it was started for.
STAND_IN = """#!/usr/bin/python3 -IS
import os, socket, sys
test = socket.socket(socket.AF_UNIX)
test.connect(os.path.dirname(sys.argv[0]) + "/test.sock")
socket.socket(fileno=4).accept()
socket.send_fds(test, [b"."], [3])
"""


def get(path="/a/1", origin=API):
    return {"type": "http", "origin": origin, "method": "GET", "path": path}


class Channel:
    def __init__(self, listener, task):
        with connect_unix(task.socket), listener.accept()[0] as stand_in:
            (fd,) = socket.recv_fds(stand_in, 1, 1)[1]
        self.socket, self.ids = socket.socket(fileno=fd), itertools.count(1)
        self.socket.settimeout(DEADLINE)
        self.input = self.socket.makefile("rb")
        self.hello = self.receive()

    def send(self, message):
        text = json.dumps(message, ensure_ascii=False).encode()
        self.socket.sendall(struct.pack(">I", len(text)) + text)

    def receive(self):
        """None once the keeper has hung up."""
        with contextlib.suppress(ConnectionError):
            if head := self.input.read(4):
                return json.loads(self.input.read(*struct.unpack(">I", head)))

    def ask(self, **message):
        self.send({"id": (number := next(self.ids)), **message})
        return next((got for got in iter(self.receive, None) if got.get("id") == number), None)

    def refusal(self, **message):
        return self.ask(**message)["error"]["code"]


@pytest.fixture(scope="module")
def keeper(make_shared_broker):
    """A broker, and a function that gives a task's channel."""
    folder, broker = scratch(), make_shared_broker(start=False)
    for name in "chit", "chit-keeper", "chit-shim":
        os.link(program(name), folder / name)
    (folder / "chit-gateway").write_text(STAND_IN)
    (folder / "chit-gateway").chmod(0o755)
    broker.start("sh", "-c", 'shift; exec "$0" "$@"', folder / "chit")
    with_api(broker, api_template("a", "/a/**", follow=["https://cdn.test"]), api_template("all"))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "test.sock"))
        listener.listen()
        listener.settimeout(DEADLINE)
        yield broker, lambda task: Channel(listener, task)
    broker.api("DELETE", "/v1/tasks?all=true")


def test_a_gateway_gets_only_what_its_own_task_may_have(keeper):
    broker, channel_of = keeper
    task, other = broker.task("a"), broker.task("all")
    ours, theirs = channel_of(task), channel_of(other)
    lease = theirs.ask(op="api", call="lease.issue", body={})["body"]
    assert API_KEY not in json.dumps(ours.hello)

    assert ours.refusal(op="use", action=get("/b"), task=other.id) == "out_of_scope"
    assert ours.refusal(op="use", action=get(), token=lease["token"]) == "token_unknown"
    assert ours.refusal(op="use", action=get(), followed=lease["grant"]) == "out_of_scope"
    assert ours.refusal(op="api", call="lease.return", arg=lease["id"]) == "not_found"
    assert ours.refusal(op="api", call="subtask.end", arg=other.id) == "not_found"
    assert "error" in ours.ask(op="use", action=get("/a/../b"))

    grant = task.info["grants"][0]["id"]
    followed = ours.ask(op="use", action=get("/x", "https://cdn.test"), followed=grant)
    assert followed["use"] and "credential" not in followed
    assert API_KEY in json.dumps(ours.ask(op="use", action=get())["credential"])

    use = theirs.ask(op="use", action=get())["use"]
    ours.send({"op": "result", "use": use, "status": 200})
    assert ours.receive() is None and other.records("result") == []


def test_a_record_that_is_too_large_fails_only_its_own_request(keeper):
    broker, channel_of = keeper
    refs = [{"ref": "refs/" + "\u00e9" * 500, "old": "0" * 40, "new": "1" * 40}] * 11000
    push = {**get("/r/git-receive-pack"), "type": "git", "method": "POST", "op": "push"}
    action = {**push, "repo": "r", "refs": refs}
    assert channel_of(broker.task("a")).refusal(op="use", action=action) == "too_large"
    assert broker.records("broker.outage") == []


@pytest.mark.parametrize("rate, count, padding", [(50, 2200, 0), (400, 64, 1 << 20)])
def test_the_queue_holds_only_so_many_asks_and_bytes(keeper, rate, count, padding):
    """All of these would have their turn within the longest wait."""
    broker, channel_of = keeper
    channel = channel_of(task := broker.task("a", rate=rate))
    for number in range(count):
        channel.send({"id": number, "op": "api", "call": "why", "padding": "x" * padding})
    answers = (channel.receive() for _ in range(count))
    assert "queue is full" in next(each for each in answers if "error" in each)["error"]["detail"]
    task.end()


def mutate(rng, value):
    """A copy with one member, at any depth, dropped or replaced."""
    junk = [
        None,
        True,
        -1,
        2**63 - 1,
        0.5,
        "",
        "\x1b\u202e",
        "x" * 5000,
        [],
        [None],
        {},
        {"": {}},
    ]
    inner = value = copy.deepcopy(value)
    while isinstance(inner[key := rng.choice(list(inner))], dict) and inner[key]:
        if rng.random() < 0.3:
            break
        inner = inner[key]
    inner[key] = rng.choice(junk)
    if rng.random() < 0.2:
        del inner[key]
    return value


def test_no_message_harms_the_keeper(keeper):
    broker, channel_of = keeper
    task, rng = broker.task("a", ask=["all"], rate=100000), random.Random(1)
    channel, grant = channel_of(task), task.info["grants"][0]["id"]
    problem = {"code": "malformed", "detail": "why", "hint": "how"}
    calls = {
        "lease.issue": {"grant": "a", "ttl": "1s", "reason": "why"},
        "credential": {"origin": API, "repo": "a/b", "kind": "static", "grant": "a"},
        "subtask.create": {"grants": ["a"], "ttl": "10ms", "name": "sub"},
        **dict.fromkeys(["lease.return", "subtask.end", "grants", "why"], {}),
    }
    asks = [
        ({"op": "use"}, {"action": {**get(), "query": "k=v"}, "token": "chit_v1_1_00"}),
        ({"op": "use"}, {"action": get("/x", "https://cdn.test"), "followed": grant}),
        ({"op": "connect"}, {"origin": API}),
        ({"op": "refuse"}, {"error": problem, "origin": API, "method": "GET", "path": "/"}),
        *(
            ({"op": "api", "call": c}, {"body": b, "arg": "l-1", "pid": 1})
            for c, b in calls.items()
        ),
    ]
    for _ in range(int(os.environ.get("CHIT_STRESS_STEPS", 600))):
        head, fields = rng.choice(asks)
        assert channel.ask(**head, **mutate(rng, fields))
    assert broker.json("status")["ready"] and broker.records("broker.outage") == []
    assert channel.ask(op="unknown") is None
