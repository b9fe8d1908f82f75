"""Ending, listing and recovering take work in proportion to what there is. The work is counted."""

import struct
import threading
import time

import pytest

from harness import wait_for
from harness.crowd import create_tasks, mint_tokens, with_issuer
from harness.process import BUILD, DEADLINE
from harness.scopes import API, api_template, with_api

# Four times the tasks are about four times the work if it is linear, and sixteen if quadratic.
LINEAR = 6


class Counted:
    """A broker whose keeper counts its string comparisons."""

    def __init__(self, broker, folder):
        self.broker, self.file = broker, folder / "count"
        self.file.write_bytes(bytes(8))
        self.start()

    def start(self):
        library = BUILD / "tests/count_preload.so"
        self.broker.start("env", f"LD_PRELOAD={library}", f"COUNT_FILE={self.file}")

    def cost(self, action):
        before = self.file.read_bytes()
        action()
        return struct.unpack("Q", self.file.read_bytes())[0] - struct.unpack("Q", before)[0]


@pytest.fixture
def counted(make_broker, tmp_path):
    return Counted(make_broker(start=False), tmp_path)


@pytest.mark.release_only
def test_work_on_all_tasks_is_linear(counted):
    broker = with_api(counted.broker, api_template("all"))
    broker.add_secret("other", "another-secret-0123", API)
    broker.apply(api_template("other", secret="other"))

    def end(*flags):
        broker.chit("task", "end", *flags)
        # The keeper frees the tasks after its reply, but before it gives the next one.
        assert broker.api("GET", "/v1/tasks/none").status == 404

    def costs(count):
        create_tasks(broker, count, "other")  # these stay, and stand before those that end
        create_tasks(broker, count, "all")
        broker.stop()
        return {
            "restart": counted.cost(counted.start) - empty_start,
            "list": counted.cost(lambda: broker.chit("task", "list")),
            "end --secret": counted.cost(lambda: end("--secret", "api")),
            "end --all": counted.cost(lambda: end("--all")),
        }

    broker.stop()
    empty_start = counted.cost(counted.start)
    few, many = costs(100), costs(400)
    assert len(broker.records("task.end")) == 1000
    assert {name: many[name] / few[name] for name in few if many[name] > LINEAR * few[name]} == {}


@pytest.mark.release_only
def test_revocations_wait_for_a_slow_upstream_without_work(counted, origin):
    broker, issuer = counted.broker, with_issuer(counted.broker, origin)
    arrived, proceed = [], threading.Event()

    def revoke(request):
        arrived.append(request)
        proceed.wait(DEADLINE)
        issuer.live.discard(request.form["token"])
        return 200, {}, ""

    origin.route("/oauth/revoke", revoke)
    mint_tokens(broker, tasks=5, each=40)
    try:
        ended = broker.json("task", "end", "--secret", "client")
        assert [len(task["usable"]) for task in ended] == [40] * 5
        wait_for(lambda: len(arrived) == 8, "as many calls as one secret may have at once")
        wait_for(lambda: broker.records()[-1]["event"] == "checkpoint")
        assert counted.cost(lambda: time.sleep(0.3)) < len(issuer.live) and len(arrived) == 8
    finally:
        proceed.set()
    each = counted.cost(lambda: broker.wait_records("credential.revoke", 200)) / 200
    assert issuer.live == set() and len(arrived) == 200 and each < 50


def test_a_stop_waits_for_revocations_that_have_not_been_tried(broker, origin):
    issuer, proceed = with_issuer(broker, origin), threading.Event()

    def revoke(request):
        proceed.wait(DEADLINE)
        issuer.live.discard(request.form["token"])
        return 200, {}, ""

    origin.route("/oauth/revoke", revoke)
    (task,) = mint_tokens(broker, tasks=1, each=20)
    with broker.spawn("task", "end", task.id):
        try:
            wait_for(lambda: not task.dir.exists(), "the task to end")
            broker.process.terminate()
            wait_for(lambda: "broker.stopping" in broker.log())
        finally:
            proceed.set()
        assert broker.process.wait(DEADLINE) == 0
    assert issuer.live == set()
