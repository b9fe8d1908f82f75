"""One grant's deny rules and approvals hold, whichever grant serves the request."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_for
from harness.aws import Minio
from harness.proxy import prepare, template
from test_subtask_rights import subtask

API = "https://api.test"
PUSH = {"git": "push", "repo": "acme/app", "refs": ["refs/heads/**"]}
LFS = f"{API}/acme/app.git/info/lfs"


def gets(path, **keys):
    return {"http": "GET", "path": path, **keys}


def on_s3(name, *allow, **keys):
    return template(name, *allow, secret="minio", origin="https://s3.test", **keys)


def reads(prefix, **keys):
    return {"s3": ["read"], "bucket": "data", "prefix": prefix, **keys}


@pytest.fixture(scope="module")
def minio(ca):
    with Minio(ca) as server:
        server.put("data/in/private/b", b"private")
        yield server


@pytest.fixture(scope="module")
def broker(make_shared_broker, minio):
    broker = make_shared_broker(hosts=dict.fromkeys(Minio.HOSTS, minio))
    broker.add_secret("minio", json.dumps(minio.key), "https://s3.test", kind="aws")
    private = [reads("in/private/")]
    return prepare(
        broker,
        template("free", PUSH),
        template("guarded", PUSH, approval="use"),
        template("prod", gets("/prod/**", approval="grant")),
        template("wide", gets("/**")),
        template("wide-once", gets("/**"), approval="grant"),
        template("follows", gets("/go"), follow=["https://cdn.test"]),
        template("cdn", gets("/big/**", approval="use"), secret=None, origin="https://cdn.test"),
        on_s3("direct", reads("in/"), delivery="direct"),
        on_s3("direct-denying", reads("in/"), delivery="direct", deny=private),
        on_s3("direct-anyway", reads("in/"), delivery="direct", unenforced=["deny"]),
        on_s3("denies", reads("out/"), deny=private),
        on_s3("denies-elsewhere", reads("out/"), deny=[reads("out/private/")]),
        on_s3("asks-each", reads("in/private/", approval="use")),
        on_s3("asks-once", reads("in/private/", approval="grant")),
    )


@pytest.fixture
def pool(broker):
    with ThreadPoolExecutor() as threads:
        yield threads
        broker.api("DELETE", "/v1/tasks?all=true")


def answer(broker, verb="allow"):
    """Answers the one pending approval, and returns it."""
    (approval,) = wait_for(lambda: broker.api("GET", "/v1/approvals").json, "an approval")
    broker.chit("approval", verb, approval["id"])
    return approval


@pytest.mark.parametrize("grants", itertools.permutations(["free", "guarded"]))
def test_an_lfs_upload_asks_in_either_order(broker, origin, pool, grants):
    task = broker.task(*grants)
    assert task.request("POST", f"{LFS}/locks/verify", json={}).status == 200
    upload = pool.submit(task.request, "PUT", f"{LFS}/objects/{'a' * 64}/1", body=b"x")
    answer(broker, "deny")
    assert upload.result().error == "approval_denied"
    assert [request.method for request in origin.requests] == ["POST"]


def test_a_yes_to_an_ask_answers_no_other_grants_rule(broker, origin, pool):
    task = broker.task("prod", ask=["wide"])
    assert task.api("POST", "/v1/leases", {"grant": "wide"}).status == 202
    assert answer(broker)["template"] == "wide"
    token = task.lease("wide")["token"]
    assert task.get(f"{API}/dev/a", token=token).status == 200

    refused = pool.submit(task.get, f"{API}/prod/a", token=token)
    assert answer(broker, "deny")["template"] == "prod"
    assert refused.result().error == "approval_denied"
    allowed = pool.submit(task.get, f"{API}/prod/b", token=token)
    approval = answer(broker)
    assert allowed.result().status == task.get(f"{API}/prod/c").status == 200
    assert [request.path for request in origin.requests] == ["/dev/a", "/prod/b", "/prod/c"]
    assert [use["approval"] for use in task.records("use")[1:]] == [approval["id"]] * 2


@pytest.mark.parametrize("in_subtask", [False, True])
def test_each_grant_needs_its_own_yes(broker, pool, in_subtask):
    task = broker.task("wide-once", "prod")
    caller = subtask(task, "wide-once") if in_subtask else task
    reply = pool.submit(caller.get, f"{API}/prod/a")
    assert [answer(broker)["template"] for _ in range(2)] == ["wide-once", "prod"]
    assert reply.result().status == 200


def test_a_redirect_does_not_get_round_an_approval(broker, origin, pool):
    origin.route("/go", (302, {"Location": "https://cdn.test/big/a"}, ""))
    task = broker.task("follows", "cdn")
    reply = pool.submit(task.get, task.get(f"{API}/go").headers["Location"])
    answer(broker, "deny")
    assert reply.result().error == "approval_denied"


def reads_private(minio, task):
    key = json.loads(task.shim("aws-credentials").stdout)
    return minio.call("GET", "/data/in/private/b", key=key).status == 200


@pytest.mark.parametrize("other", ["denies", "asks-each", "asks-once"])
def test_no_direct_credential_gets_round_another_grant(broker, other):
    task = broker.task("direct", other)
    for caller in task, subtask(task, "direct"):
        for path in "/v1/leases", "/v1/credentials":
            refusal = caller.api("POST", path, {"grant": "direct"})
            assert refusal.status == 403 and f"[0] of {other}: " in refusal.json["detail"]
    assert task.records("credential.intent") == []


def test_a_direct_credential_that_gets_round_nothing_is_handed_out(broker, minio, pool):
    assert reads_private(minio, broker.task("direct", "denies-elsewhere"))
    assert not reads_private(minio, broker.task("direct-denying", "denies"))
    assert reads_private(minio, broker.task("direct-anyway", "denies"))

    task = broker.task("direct", "asks-once")
    reply = pool.submit(task.get, "https://s3.test/data/in/private/b")
    answer(broker)
    assert reply.result().body == b"private" and reads_private(minio, task)


def test_a_later_deny_revokes_what_was_handed_out(broker):
    task = broker.task("direct")
    lease = task.lease()
    broker.chit("grant", "add", task.id, "denies")
    (revoke,) = broker.wait_records("revoke", lease=lease["id"])
    assert "deny[0] of denies" in revoke["reason"]
    assert broker.wait_records("credential.linger", lease=lease["id"])
