"""Over its rate a task's requests wait their turn, and only a full queue refuses them."""

import contextlib
import json
import os
import re
import select
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import need, wait_for
from harness.aws import Minio, aws_tools
from harness.client import Reply, connect_unix
from harness.disk import FailingDisk
from harness.scopes import api_template, with_api
from test_agents import publish

BURST_SECONDS, WAIT_SECONDS = 20, 25


@pytest.fixture(scope="module")
def shared(shared_broker):
    return with_api(shared_broker, api_template("all"))


def reply_of(connection):
    return Reply(connection.getresponse())


def metric(broker, name):
    return int(re.search(rf"^chit_{name} (\d+)", broker.api("GET", "/metrics").text, re.M)[1])


@contextlib.contextmanager
def queued(broker):
    """A task at one request a second, and 18 connections whose GET /NUMBER waits in its queue."""
    task = broker.task("all", rate=1)
    lease = task.lease()
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(task.connect("api.test")) for _ in range(18)]
        for connection in connections:
            connection.connect()
        for number, connection in enumerate(connections):
            connection.request("GET", f"/{number}")
        # This waits for nothing, and its answer shows that the keeper has read what came before.
        assert task.api("DELETE", f"/v1/leases/{lease['id']}").status == 200
        yield task, connections


def test_requests_over_the_rate_wait_and_the_rate_holds(shared, origin):
    task, started = shared.task("all", rate=10), time.monotonic()

    def client(_):
        with task.connect("api.test") as connection:
            return [connection.call("GET", "/").status for _ in range(27)]

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(client, range(8)), []) == [200] * 216
    assert 216 <= 10 * (BURST_SECONDS + time.monotonic() - started)
    assert task.end()["refusals"] == 0


def test_a_full_queue_refuses_with_its_limits_but_access_can_be_ended(shared):
    task = shared.task("all", rate=1)
    lease, subtask = task.lease(), task.api("POST", "/v1/subtasks", {"grants": ["all"]}).json
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(task.connect()) for _ in range(100)]
        for connection in connections:
            connection.request("POST", "/v1/leases", "{}")
        refusal = reply_of(connections[-1])
        assert (refusal.status, refusal.error) == (429, "rate_limited")
        assert f"{WAIT_SECONDS}s" in refusal.text and "--rate" in refusal.text
        assert refusal.headers["Retry-After"]
        assert task.api("DELETE", f"/v1/leases/{lease['id']}").status == 200
        assert task.api("DELETE", f"/v1/subtasks/{subtask['id']}").status == 200
        ended = task.end()
    waiting = len(connections) + 1 - ended["leases"] - ended["refusals"]
    assert 10 < waiting <= WAIT_SECONDS
    summaries = task.records("deny", code="rate_limited")
    assert sum(record["count"] for record in summaries) == ended["refusals"] > len(summaries)


def test_a_request_that_waited_is_judged_when_its_turn_comes(shared, origin):
    with queued(shared) as (task, connections):
        grant = task.info["grants"][0]["id"]
        assert shared.api("DELETE", f"/v1/grants/{grant}").status == 200
        uses = len(task.records("use"))
        shared.wait_records("deny", task=task.id, code="grant_suspended")
        assert task.end()["uses"] == uses < len(connections)


def test_clients_that_hang_up_leave_the_queue_and_share_a_record(shared, origin):
    with queued(shared) as (task, connections):
        for connection in connections[:-1]:
            connection.close()
        assert reply_of(connections[-1]).status == 200
        # The last to be sent may have been read first. This one does wait behind them all.
        assert task.api("GET", "/v1/grants").status == 200
    ended, denials = task.end(), task.records("deny")
    assert ended["uses"] + ended["refusals"] == len(connections) and ended["refusals"] >= 10
    assert sum(record["count"] for record in denials) == ended["refusals"] > len(denials)


@pytest.mark.parametrize("head", ["CONNECT api.test:443", "GET /v1/why"])
def test_a_tunnel_or_a_call_that_is_given_up_leaves_the_queue_too(shared, head):
    with queued(shared) as (task, _):
        with connect_unix(task.socket) as client:
            client.sendall(f"{head} HTTP/1.1\r\nHost: api.test:443\r\n\r\n".encode())
            assert not select.select([client], [], [], 0.5)[0]
        wait_for(lambda: task.records("deny"), "the summary", timeout=15)
    assert task.end()["refusals"] >= 1


def test_a_stop_serves_what_waits(broker, origin):
    with queued(with_api(broker, api_template("all"))) as (task, connections):
        broker.stop()
        assert [reply_of(each).status for each in connections] == [200] * len(connections)
    assert len(task.records("use")) == len(connections)


def test_subtasks_wait_for_a_rate_of_their_own(shared):
    """Each costs a sync of its own, whatever --rate is."""
    task, started = shared.task("all", rate=100000), time.monotonic()

    def churn(_):
        with task.connect() as connection:
            for _ in range(21):
                reply = connection.call("POST", "/v1/subtasks", {"grants": ["all"]})
                assert reply.status == 201, reply
                assert connection.call("DELETE", f"/v1/subtasks/{reply.json['id']}").status == 200

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))
    assert 84 <= 64 + 10 * (time.monotonic() - started)
    assert task.end()["refusals"] == 0


@pytest.mark.parametrize("target", ["/v1/leases/l-1", "/v1/subtasks/t-00000000000000"])
def test_ending_nothing_is_not_exempt_from_the_rate(shared, target):
    task = shared.task("all", rate=1)
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(task.connect()) for _ in range(100)]
        for connection in connections:
            connection.request("DELETE", target)
        assert reply_of(connections[-1]).error == "rate_limited"
    task.end()


def test_pacing_keeps_the_commits_of_a_slow_disk_large(make_broker, tmp_path):
    disk = FailingDisk(tmp_path)
    broker = with_api(make_broker(start=False).start(*disk.wrapper), api_template("all"))
    busy, neighbour = broker.task("all"), broker.task("all")
    disk.delay_syncs(30)
    assert busy.lease() and neighbour.lease()
    commits, rounds = metric(broker, "commits_total"), 8
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(busy.connect()) for _ in range(64)]
        for _ in range(rounds):
            assert neighbour.api("GET", "/v1/why").status == 200
            for connection in connections:
                connection.request("POST", "/v1/leases", "{}")
            assert {reply_of(connection).status for connection in connections} == {201}
    # Paced by the clock alone, a commit has two.
    assert rounds * len(connections) / (metric(broker, "commits_total") - commits) >= 8


@pytest.mark.release_only
def test_aws_s3_sync_over_the_rate_copies_every_file(make_broker, ca, tmp_path):
    tools, names = aws_tools(), {f"file-{number}" for number in range(130)}
    for name in names:
        (tmp_path / name).write_text(name)
    with Minio(ca) as minio:
        broker = make_broker(hosts=dict.fromkeys(Minio.HOSTS, minio))
        broker.add_secret("minio", json.dumps(minio.key), "https://s3.test", kind="aws")
        allow = [{"s3": ["list", "write"], "bucket": "data", "prefix": "out/"}]
        broker.apply({"name": "s3", "secret": "minio", "origin": "https://s3.test", "allow": allow})
        flags = ["--rate", "5", "--mount", tools.parent, "--env", f"PATH={tools}:/usr/bin:/bin"]
        script = "AWS_MAX_ATTEMPTS=1 aws s3 sync --only-show-errors . s3://data/out/"
        assert ", 0 refusals" in broker.run("s3", script, *flags, cwd=tmp_path).stderr
        assert set(re.findall(r"<Key>out/(.*?)<", minio.call("GET", "/data").text)) == names


@pytest.mark.release_only
def test_npm_over_the_rate_installs_every_package(make_broker, origin, tmp_path):
    need("npm")
    leaves = [f"leaf-{number}" for number in range(60)]
    for leaf in leaves:
        publish(origin, leaf)
    publish(origin, "tree", leaves)
    broker = make_broker(hosts={"registry.npmjs.org": origin})
    script = "npm install --fetch-retries=0 --no-update-notifier tree"
    assert ", 0 refusals" in broker.run("npm-read", script, "--rate", "5", cwd=tmp_path).stderr
    assert set(leaves) <= set(os.listdir(tmp_path / "node_modules"))
