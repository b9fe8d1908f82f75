"""Tokens: what they open, how they end, and what is recorded."""

import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from harness import Task, scratch, wait_for
from harness.clock import Clock
from harness.scopes import API, API_KEY, Stream, api_template, with_api

TEMPLATES = [
    api_template("all", ttl="2m", max_ttl="10m"),
    api_template("a", "/a/**"),
    api_template("brief", ttl="1s"),
    api_template("few", max_uses=3),
    api_template("hundred", max_uses=100),
    api_template("guard", "/unused", deny=[{"http": "GET", "path": "/a/private"}]),
    api_template("item", "/items/${id}", params={"id": {"match": "*"}}),
]


@pytest.fixture(scope="module")
def shared(shared_broker):
    return with_api(shared_broker, *TEMPLATES)


@pytest.fixture
def own(broker):
    return with_api(broker, *TEMPLATES)


def lifetime(task, lease):
    (issue,) = task.records("issue", lease=lease["id"])
    ends, starts = map(datetime.fromisoformat, (lease["expires_at"], issue["time"]))
    return round((ends - starts).total_seconds() / 10) * 10


def test_a_token_is_swapped_for_the_secret_and_each_step_is_recorded(shared, origin):
    task = shared.task("a")
    lease = task.lease("a", reason="read the list")
    assert task.get(f"{API}/a/1?key=hidden", token=lease["token"]).status == 200
    assert task.get(f"{API}/b", token=lease["token"]).error == "out_of_scope"

    (seen,) = origin.requests
    assert seen.headers["Authorization"] == f"Bearer {API_KEY}"
    assert task.api("GET", "/v1/why").json["refusal"]["code"] == "out_of_scope"
    ended = task.end()
    assert (ended["leases"], ended["uses"], ended["refusals"]) == (1, 1, 1)
    records = {record["event"]: record for record in task.records()}
    assert set(records) == {"task.create", "issue", "use", "result", "deny", "revoke", "task.end"}
    assert records["issue"]["reason"] == "read the list"
    assert (records["use"]["lease"], records["use"]["rule"]) == (lease["id"], "allow[0]")
    assert (records["result"]["use"], records["result"]["status"]) == (records["use"]["seq"], 200)
    assert records["deny"]["action"]["path"] == "/b"
    assert "hidden" not in str(records) and lease["token"] not in str(records)


def test_a_lease_ends_at_the_earliest_of_three_times(shared):
    task, short = shared.task("all"), shared.task("all", ttl="1m")
    assert lifetime(task, task.lease()) == 120
    assert lifetime(task, task.lease(ttl="30s")) == 30
    assert lifetime(task, task.lease(ttl="5h")) == 600
    assert short.lease(ttl="5m")["expires_at"] == short.info["expires_at"]


def test_a_token_dies_at_its_expiry_but_a_transfer_may_finish(own, origin):
    clock = Clock(own)
    task = own.task("all")
    lease = task.lease(ttl="2m")
    stream = Stream(origin, task, lease["token"])
    clock.skip(121)
    own.wait_records("expire", lease=lease["id"])
    reply = task.get(API, token=lease["token"])
    assert (reply.status, reply.error) == (401, "token_expired")
    assert stream.flows(ticks=stream.sent + 150)  # past all that may be buffered
    task.end()
    assert stream.was_cut()


def test_requests_without_a_token_share_a_lease_and_outlive_it(shared):
    task = shared.task("all")
    for token in (None, "chit_auto", "somebody-elses-key"):
        assert task.get(API, token=token).status == 200
    assert [issue["automatic"] for issue in task.records("issue")] == [True]

    task = shared.task("brief")
    assert task.get(API).status == 200
    shared.wait_records("expire", task=task.id)
    assert task.get(API).status == 200
    assert len({use["lease"] for use in task.records("use")}) == 2


def test_a_token_is_useless_on_another_socket_or_when_altered(shared, origin):
    first, second = shared.task("all"), shared.task("all")
    lease = first.lease()
    altered = lease["token"][:-1] + ("0" if lease["token"][-1] != "0" else "1")
    for task, token in ((second, lease["token"]), (first, altered), (first, "chit_v1_")):
        reply = task.get(API, token=token)
        assert (reply.status, reply.error) == (401, "token_unknown")
    assert second.api("DELETE", f"/v1/leases/{lease['id']}").status == 404
    assert origin.requests == []
    assert first.get(API, token=lease["token"]).status == 200


def test_a_token_is_judged_by_its_own_grant_alone(shared):
    task = shared.task("a", "all")
    assert task.get(f"{API}/b", token=task.lease("a")["token"]).error == "out_of_scope"
    assert task.get(f"{API}/b").status == 200


def test_a_deny_in_any_grant_refuses_and_a_spent_grant_does_not_fall_through(shared):
    task = shared.task("few", "all", "guard")
    assert task.get(f"{API}/a/private").error == "out_of_scope"
    assert [task.get(API).error for _ in range(4)] == [None, None, None, "uses_spent"]


def test_giving_a_token_back_kills_it_and_leaves_the_grant(shared, origin):
    task = shared.task("all")
    lease = task.lease()
    stream = Stream(origin, task, lease["token"])
    assert task.api("DELETE", f"/v1/leases/{lease['id']}").status == 200
    assert stream.was_cut()
    assert task.get(API, token=lease["token"]).error == "token_revoked"
    assert task.get(API).status == 200


def test_an_admins_revocation_suspends_the_grant_until_it_is_resumed(shared, origin):
    task, bystander = shared.task("all"), shared.task("all")
    lease = task.lease()
    cut, untouched = Stream(origin, task), Stream(origin, bystander)
    assert lease["id"] in [row["id"] for row in shared.json("lease", "list")]
    shared.chit("lease", "revoke", lease["id"])

    assert cut.was_cut() and untouched.flows(ticks=5)
    reply = task.get(API, token=lease["token"])
    assert (reply.status, reply.error) == (401, "token_revoked")
    assert task.get(API).error == "grant_suspended"
    assert task.api("POST", "/v1/leases", {}).error == "grant_suspended"
    shared.chit("grant", "resume", lease["grant"])
    assert task.get(API).status == 200
    assert task.get(API, token=lease["token"]).status == 401
    bystander.end()


def test_a_task_ends_at_its_deadline(shared):
    task = shared.task("all", ttl="300ms")
    (end,) = shared.wait_records("task.end", task=task.id)
    assert "deadline" in end["reason"] and not task.dir.exists()


def test_max_uses_holds_exactly_under_32_clients(shared, origin):
    task = shared.task("hundred")

    def client(number):
        headers = {"Authorization": f"Bearer {tokens[number]}"} if number % 2 else {}
        with task.connect("api.test") as connection:
            return [connection.call("GET", "/", headers=headers).error for _ in range(6)]

    tokens = [task.lease()["token"] for _ in range(32)]
    with ThreadPoolExecutor(32) as pool:
        outcomes = Counter(error for errors in pool.map(client, range(32)) for error in errors)
    assert outcomes == {None: 100, "uses_spent": 92}
    assert len(origin.requests) == len(task.records("use")) == 100
    assert len(task.records("deny")) == 92


@pytest.mark.parametrize(
    "body, code, words",
    [
        ({"grant": "all"}, "out_of_scope", "item:id=1"),
        ({"grant": "item"}, "malformed", "item:id=2"),
        ({"grant": "item:id=3"}, "out_of_scope", "item:id=3"),
        ({"grant": "item:id=1", "ttl": "soon"}, "malformed", "1h30m"),
        ({"grant": "item:id=1", "ttl": 60}, "malformed", "5m"),
        ({"grant": "item:id=1", "reasn": "x"}, "malformed", "reason"),
        ({"grant": "item:id=1", "reason": "x" * 1001}, "too_large", "1000"),
    ],
)
def test_a_bad_request_for_a_lease_names_the_cause(shared, body, code, words):
    task = shared.task("item:id=1", "item:id=2")
    reply = task.api("POST", "/v1/leases", body)
    assert reply.json["code"] == code and words in reply.text
    assert task.records("issue") == [] and len(task.records("deny")) == 1


@pytest.mark.parametrize(
    "fields, words",
    [
        ({"grants": ["alll"]}, "'all'"),
        ({"grants": ["item"]}, "id"),
        ({"grants": ["all", "all"]}, "already has"),
        ({"grants": "all"}, "list of strings"),
        ({"grants": ["all"], "ask": ["nothing-like-it"]}, "no template"),
        ({"grants": ["all"], "rate": 0}, "rate"),
        ({"grants": ["all"], "uids": [-1]}, "uids"),
        ({"grants": ["all"], "name": "a b"}, "task name"),
        ({"grants": ["all"], "ttl": "an hour"}, "duration"),
    ],
)
def test_a_bad_request_for_a_task_changes_nothing(shared, fields, words):
    before = set((shared.runtime_dir / "tasks").iterdir()), len(shared.records("task.create"))
    reply = shared.api("POST", "/v1/tasks", fields)
    assert 400 <= reply.status < 500 and words in reply.text
    assert set((shared.runtime_dir / "tasks").iterdir()) <= before[0]
    assert len(shared.records("task.create")) == before[1]


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_leases_counts_and_suspensions_survive_a_restart(own, how):
    task = own.task("few", "a")
    kept, returned, revoked = task.lease("few"), task.lease("few"), task.lease("a")
    assert [task.get(API).status for _ in range(2)] == [200, 200]
    task.api("DELETE", f"/v1/leases/{returned['id']}")
    own.chit("lease", "revoke", revoked["id"])
    getattr(own, how)()
    own.start()

    assert task.get(API, token=returned["token"]).status == 401
    assert task.api("POST", "/v1/leases", {"grant": "a"}).error == "grant_suspended"
    assert task.get(API, token=kept["token"]).status == 200
    assert task.get(API).error == "uses_spent"
    assert task.end()["uses"] == 3


def test_totals_agree_with_the_records_after_a_crash(own):
    task = own.task("a")
    for _ in range(2):
        assert [task.get(f"{API}/{path}").status for path in "aab"] == [200, 200, 403]
        own.kill()
        own.start()
    ended = task.end()
    assert (ended["leases"], ended["uses"], ended["refusals"]) == (1, 4, 2)
    assert ended["grants"][0]["uses"] == 4


def test_a_task_without_its_directory_is_dead_at_start_up(own):
    task = own.task("all")
    lease = task.lease()
    own.kill()
    stray = task.dir.rename(task.dir.with_name("t-stray"))
    own.start()
    assert own.json("task", "list") == [] and not stray.exists()
    assert task.records("revoke")[0]["lease"] == lease["id"]
    assert task.records("task.end")[0]["reason"] == "its directory is gone"


def test_a_restart_does_not_break_a_running_sandbox(own, origin):
    work = scratch()
    script = f"""touch trace; curl -fsS {API}/1; while [ ! -e go ]; do sleep 0.05; done
        curl -fsSv {API}/2 2>trace"""
    with own.spawn("run", "--grant", "all", "--", "sh", "-ec", script, cwd=work) as sandbox:
        own.wait_records("result")
        own.kill()
        (work / "go").touch()
        wait_for(lambda: "> CONNECT" in (work / "trace").read_text(), "the second request")
        own.start()
        output, errors = sandbox.communicate()
    assert (sandbox.returncode, output) == (0, "okok"), errors
    assert len(own.records("issue")) == len(own.records("task.end")) == 1


def test_a_task_ends_if_chit_run_was_killed_while_the_broker_was_down(own):
    with own.spawn("run", "--grant", "all", "--", "sleep", "100", cwd=scratch()) as sandbox:
        task = Task(own, wait_for(lambda: own.json("task", "list"))[0])
        own.stop()
        os.kill(sandbox.pid, signal.SIGKILL)
        sandbox.wait()
    own.start()
    assert "has gone" in task.records("task.end")[0]["reason"] and not task.dir.exists()


def test_a_long_runtime_path_works(make_broker):
    broker = make_broker(start=False)
    broker.runtime_dir = broker.env["CHIT_RUNTIME_DIR"] = broker.dir / ("d" * 120) / "run"
    broker.admin_socket = broker.runtime_dir / "admin.sock"
    with_api(broker.start(), *TEMPLATES)
    assert broker.run("all", f"curl -fsS {API}").stdout == "ok"


def test_metrics_and_health(own):
    task = own.task("a")
    task.get(f"{API}/a"), task.get(f"{API}/b"), task.get(f"{API}/c")
    lines = own.api("GET", "/metrics").text.splitlines()
    metrics = dict(line.split() for line in lines if not line.startswith("#"))
    wanted = {"tasks": 1, "leases": 1, "uses_total": 1, "refusals_total": 2, "gateways": 1}
    assert {name: int(metrics[f"chit_{name}"]) for name in wanted} == wanted
    assert own.api("GET", "/v1/health").json == {"ready": True}
