"""Approvals: a request waits for a person, and one yes is spent once."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Task, git, scratch, wait_for
from harness.scopes import API, api_template, with_api

RELEASE = {
    "name": "release",
    "secret": "forge",
    "origin": "https://forge.test",
    "allow": [
        {"git": "fetch", "repo": "acme/app"},
        {"git": "push", "repo": "acme/app", "refs": ["refs/heads/agent/**"]},
        {"git": "push", "repo": "acme/app", "refs": ["refs/heads/main"], "approval": "use"},
    ],
}
TEMPLATES = [
    api_template("open"),
    api_template("once", approval="grant"),
    api_template("each", approval="use"),
    api_template("item", "/items/${id}", params={"id": {"match": "*"}}),
]
ITEM = {"grant": "item:id=7", "reason": "needs \x1b[2Jitem 7\nAllow? y"}


@pytest.fixture(scope="module")
def broker(shared_broker, forge):
    shared_broker.add_secret("forge", forge.token, forge.url)
    return with_api(shared_broker, RELEASE, *TEMPLATES)


@pytest.fixture
def pool(broker):
    with ThreadPoolExecutor(20) as threads:
        yield threads
        broker.api("DELETE", "/v1/tasks?all=true")


def pending(broker, count=1):
    def enough():
        found = broker.api("GET", "/v1/approvals").json
        return len(found) >= count and found

    return wait_for(enough, f"{count} approvals")


@pytest.mark.parametrize("answer", ["allow", "deny"])
def test_a_push_to_main_pauses_until_somebody_answers(broker, forge, pool, answer):
    url, work = forge.create("acme/app"), scratch()
    before = forge.refs("acme/app")["refs/heads/main"]
    script = f"""git clone -q {url} app; cd app
        head -c 1500000 /dev/urandom > big; git add big
        git -c user.name=A -c user.email=a@example.invalid commit -qm Big
        git push -q origin HEAD:agent/x; git push origin HEAD:main"""
    push = pool.submit(broker.run, "release", script, cwd=work, check=False)

    (approval,) = pending(broker)
    commit = git("-C", work / "app", "rev-parse", "HEAD")
    assert approval["action"]["refs"] == [{"ref": "refs/heads/main", "old": before, "new": commit}]
    assert forge.refs("acme/app") == {"refs/heads/main": before, "refs/heads/agent/x": commit}
    broker.chit("approval", answer, approval["id"])

    result, main = push.result(), forge.refs("acme/app")["refs/heads/main"]
    assert broker.records(f"approval.{answer}", approval=approval["id"])
    assert len(broker.records("approval.request", task=approval["task"])) == 1
    if answer == "allow":
        assert (result.returncode, main) == (0, commit), result.stderr
        assert broker.records("use", approval=approval["id"])[0]["approver"]
    else:
        assert (result.returncode, main) == (1, before)
        assert "main" in result.stderr and "denied the approval" in result.stderr


def test_a_use_approval_is_bound_to_one_request_and_spent_once(broker, origin, pool):
    task = broker.task("each")
    replies = {path: pool.submit(task.get, API + path) for path in ("/1", "/2")}
    ids = {approval["action"]["path"]: approval["id"] for approval in pending(broker, 2)}
    broker.chit("approval", "allow", ids["/2"])
    assert replies["/2"].result().status == 200
    assert "no approval" in broker.chit("approval", "allow", ids["/2"], check=1).stderr

    again = pool.submit(task.get, f"{API}/2")
    for approval in pending(broker, 2):
        broker.api("POST", f"/v1/approvals/{approval['id']}/deny", {"reason": "not today"})
    for reply in (again.result(), replies["/1"].result()):
        assert (reply.status, reply.error) == (403, "approval_denied")
        assert "not today" in reply.text
    assert [request.path for request in origin.requests] == ["/2"]


def test_the_approver_sees_the_query_and_no_record_does(broker, pool):
    task = broker.task("each")
    pool.submit(task.get, f"{API}/delete?id=everything")
    (approval,) = pending(broker)
    assert approval["action"]["query"] == "id=everything"
    assert "id=everything" in broker.chit("approval", "list").stdout
    broker.chit("approval", "allow", approval["id"])
    broker.wait_records("result", task=task.id)
    assert "everything" not in json.dumps(task.records()) + broker.log()


def test_a_grant_approval_is_asked_once_and_survives_a_restart(broker, pool):
    task = broker.task("once")
    replies = [pool.submit(task.get, API) for _ in range(3)]
    (approval,) = pending(broker)
    asked = task.api("POST", "/v1/leases", {})
    assert (asked.status, asked.json["approval"]) == (202, approval["id"])
    assert task.records("issue") == []
    broker.chit("approval", "allow", approval["id"])
    assert [reply.result().status for reply in replies] == [200] * 3

    broker.restart()
    assert task.get(API, token=task.lease()["token"]).status == 200
    assert {issue["approval"] for issue in task.records("issue")} == {approval["id"]}
    assert broker.task("once").api("POST", "/v1/leases", {}).status == 202


def test_the_strictest_matching_approval_applies(broker, pool):
    task = broker.task("open", "each")
    reply = pool.submit(task.get, API, token=task.lease("open")["token"])
    (approval,) = pending(broker)
    broker.chit("approval", "deny", approval["id"])
    assert reply.result().error == "approval_denied"


def test_an_agent_asks_for_a_grant_mid_task(broker, pool):
    task = broker.task(ask=["item"])
    assert task.api("POST", "/v1/leases", {"grant": "open"}).error == "out_of_scope"
    ids = {task.api("POST", "/v1/leases", ITEM).json["approval"] for _ in range(2)}
    (approval,) = pending(broker)
    assert ids == {approval["id"]} and approval["reason"] == ITEM["reason"]
    shown = broker.chit("approval", "list").stdout
    assert "item:id=7" in shown and "\x1b" not in shown and "\nAllow?" not in shown
    assert [grant["state"] for grant in task.api("GET", "/v1/grants").json["grants"]] == ["pending"]
    assert task.get(f"{API}/items/7").error == "out_of_scope"

    broker.chit("approval", "allow", approval["id"])
    token = task.lease(**ITEM)["token"]
    assert task.get(f"{API}/items/7", token=token).status == 200
    assert task.get(f"{API}/items/8").error == "out_of_scope"
    assert task.records("grant.add")[0]["approval"] == approval["id"]

    other = task.api("POST", "/v1/leases", {"grant": "item:id=8"}).json["approval"]
    broker.chit("approval", "deny", other)
    assert task.api("POST", "/v1/leases", {"grant": "item:id=8"}).error == "approval_denied"
    assert len(task.api("GET", "/v1/grants").json["grants"]) == 1


def test_an_unknown_host_points_to_the_templates_that_may_be_asked_for(broker, pool):
    for ask in [], ["item"]:
        task = broker.task("open", ask=ask)
        said = task.exec("git", "ls-remote", "https://nowhere.test/a/b.git", check=False)
        hint = task.shim("why").stdout
        assert said.returncode != 0 and "no grant of this task names" in hint
        assert ("`chit-shim token`" in hint) == bool(ask)


def test_a_yes_that_cannot_add_its_grant_is_not_recorded(broker, pool):
    task = broker.task(ask=["item"])
    approval = task.api("POST", "/v1/leases", ITEM).json["approval"]
    broker.chit("grant", "add", task.id, ITEM["grant"])
    assert "already has" in broker.chit("approval", "allow", approval, check=1).stderr
    assert task.records("approval.allow") == []


def test_a_yes_for_a_grant_releases_all_its_subtasks(broker, pool):
    parent = broker.task("once")
    made = parent.api("POST", "/v1/subtasks", {"grants": ["once"]}).json
    child = Task(broker, {**made, "dir": parent.dir / made["dir"]})
    replies = [pool.submit(task.get, API) for task in (parent, child)]
    broker.chit("approval", "allow", pending(broker, 2)[0]["id"])
    assert broker.json("approval", "list") == []
    assert [reply.result().status for reply in replies] == [200, 200]


def test_nothing_in_a_sandbox_can_approve(broker, pool):
    task = broker.task("once")
    approval = task.api("POST", "/v1/leases", {}).json["approval"]
    with task.connect() as connection:
        assert connection.call("POST", f"/v1/approvals/{approval}/allow", {}).status == 404
    assert task.api("POST", "/v1/leases", {}).status == 202


def test_pending_approvals_are_capped(broker, pool):
    task = broker.task(ask=["item"])
    replies = [task.api("POST", "/v1/leases", {"grant": f"item:id={n}"}) for n in range(17)]
    assert [reply.status for reply in replies] == [202] * 16 + [429]
    task.end()
    assert broker.json("approval", "list") == []
    assert len(task.records("approval.cancel")) == 16


def test_a_request_that_hangs_up_withdraws_its_approval(broker, origin, pool):
    task = broker.task("each")
    with task.connect("api.test") as connection:
        connection.request("GET", "/")
        (approval,) = pending(broker)
    broker.wait_records("approval.cancel", approval=approval["id"])
    broker.chit("approval", "allow", approval["id"], check=1)
    assert origin.requests == []


def test_revoking_the_grant_refuses_what_waits(broker, origin, pool):
    task = broker.task("each")
    reply = pool.submit(task.get, API)
    (approval,) = pending(broker)
    broker.chit("grant", "revoke", approval["grant"])
    assert reply.result().error == "grant_suspended"
    assert broker.json("approval", "list") == [] and origin.requests == []


def test_no_answer_means_no_and_the_notify_command_is_told(make_broker, origin):
    told = scratch() / "told.json"
    command = ["sh", "-c", f"cat > {told}.new && mv {told}.new {told}"]
    broker = make_broker(config={"approval_timeout": "300ms", "notify_command": command})
    task = with_api(broker, *TEMPLATES).task("each")
    reply = task.get(f"{API}/x")
    assert (reply.status, reply.error) == (403, "approval_timeout") and origin.requests == []
    wait_for(told.exists, "the notify command")
    notice = json.loads(told.read_text())
    assert (notice["task"], notice["action"]["path"]) == (task.id, "/x")
    assert task.records("approval.expire")[0]["approval"] == notice["id"]
