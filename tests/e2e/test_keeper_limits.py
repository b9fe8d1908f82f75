"""What one task can make the keeper do, and what ends while something waits on it."""

import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_for
from harness.disk import FailingDisk, wait_until_ready
from harness.issuer import Issuer, minting_template
from harness.scopes import API, api_template, with_api

DIRECT = minting_template("direct", delivery="direct", unenforced=["paths", "ttl"])


@pytest.fixture(scope="module")
def shared(shared_broker):
    return with_api(shared_broker, api_template("all"))


def first(replies, error, within):
    """The first of some replies that has this error."""
    found = next((r for r in itertools.islice(replies, within) if r.error == error), None)
    assert found, f"no {error} in {within} replies"
    return found


def test_large_requests_over_the_rate_are_read_slowly_but_answered(shared, forge):
    shared.add_secret("forge", forge.token, forge.url)
    allow = [{"git": "push", "repo": "acme/app", "refs": ["refs/heads/x"]}]
    shared.apply({"name": "push", "secret": "forge", "origin": forge.url, "allow": allow})
    task = shared.task("push", rate=1)
    lease = task.lease()
    lines = (f"{'0' * 40} {'1' * 40} refs/heads/{n:0200}\n" for n in range(1000))
    body = "".join(f"{len(line) + 4:04x}{line}" for line in lines) + "0000"
    headers = {"Content-Type": "application/x-git-receive-pack-request"}
    with task.connect("forge.test") as connection:
        target = "/acme/app.git/git-receive-pack"
        replies = [connection.call("POST", target, body=body, headers=headers) for _ in range(3)]
    assert [reply.error for reply in replies] == ["out_of_scope", "rate_limited", "rate_limited"]
    assert task.api("DELETE", f"/v1/leases/{lease['id']}").status == 200
    task.end()


def test_a_followed_transfer_outlives_a_mint_that_fails(make_broker, origin):
    broker, issuer = make_broker(), Issuer(origin)
    issuer.add_secret(broker)
    broker.apply(minting_template("minted", follow=["https://cdn.test"]))
    minting, refuse, arrived, finish = (threading.Event() for _ in range(4))

    def fail_slowly(request):
        minting.set()
        return refuse.wait(60) and (400, {}, {"error": "invalid_client"})

    origin.route("/moved", (302, {"Location": "https://cdn.test/object"}, ""))
    origin.route("/object", lambda request: arrived.set() or finish.wait(60) and (200, {}, "ok"))
    task = broker.task("minted")
    assert task.get(f"{API}/moved", token=task.lease(ttl="1m")["token"]).status == 302
    issuer.before = fail_slowly
    with ThreadPoolExecutor(2) as pool:
        waiting = pool.submit(task.get, API)
        assert minting.wait(60)
        followed = pool.submit(task.get, "https://cdn.test/object")
        assert arrived.wait(60)
        refuse.set()
        assert waiting.result().status >= 400
        finish.set()
        assert followed.result().status == 200
    assert broker.wait_records("result", count=2)


def test_a_secret_that_cannot_be_removed_keeps_its_revocations(make_broker, origin, tmp_path):
    disk, issuer = FailingDisk(tmp_path), Issuer(origin)
    broker = make_broker(start=False).start(*disk.wrapper)
    issuer.add_secret(broker)
    broker.apply(DIRECT)
    (task := broker.task("direct")).lease()
    origin.route("/oauth/revoke", (400, {}, {"error": "unsupported_token_type"}))
    task.end()
    wait_for(lambda: "revoke.failed" in broker.log(), "the revocation to fail")

    disk.fail_from(1)
    assert broker.api("DELETE", "/v1/secrets/client?force=true").status == 503
    disk.mend()
    wait_until_ready(broker)
    assert [usable["state"] for usable in broker.json("status")["usable"]] == ["revoking"]
    assert broker.api("DELETE", "/v1/secrets/client?force=true").status == 200
    assert broker.wait_records("credential.linger")


def test_the_broker_recovers_while_a_task_keeps_it_committing(make_broker, tmp_path):
    disk = FailingDisk(tmp_path)
    broker = with_api(make_broker(start=False).start(*disk.wrapper), api_template("all"))
    ending, polling = broker.task("all"), broker.task("all", rate=100000)
    with ending.connect() as connection:
        for _ in range(100):
            assert connection.call("POST", "/v1/leases", {}).status == 201
    assert polling.api("POST", "/v1/credentials", {}).status == 200
    disk.fail_from(1)
    assert not ending.end()["recorded"]
    disk.mend()
    with polling.connect() as connection:
        replies = (connection.call("POST", "/v1/credentials", {}) for _ in range(20000))
        assert any(reply.status == 200 for reply in replies)


@pytest.mark.release_only
def test_live_leases_are_capped_in_proportion_to_the_rate(shared):
    task = shared.task("all")

    def fill(_):
        with task.connect() as connection:
            replies = (connection.call("POST", "/v1/leases", {}) for _ in itertools.count())
            return first(replies, "limit_reached", 4200)

    with ThreadPoolExecutor(4) as pool:
        assert all("4000 live leases" in reply.text for reply in pool.map(fill, range(4)))
    assert task.end()["leases"] == 4000


def test_one_task_cannot_use_up_the_notices_of_another(make_broker, tmp_path):
    told = tmp_path / "told"
    broker = make_broker(config={"notify_command": ["sh", "-c", f"cat >> {told}"]})
    with_api(broker, api_template("once", approval="grant"))
    noisy, quiet = broker.task("once"), broker.task("once")
    with noisy.connect() as connection:
        for _ in range(1000):
            if approval := connection.call("POST", "/v1/leases", {}).json.get("approval"):
                broker.api("POST", f"/v1/approvals/{approval}/deny")
            if "notify.failed" in broker.log():
                break
    assert noisy.id in next(line for line in broker.log().split("\n") if "notify.failed" in line)
    assert quiet.api("POST", "/v1/leases", {}).status == 202
    wait_for(lambda: told.exists() and quiet.id in told.read_text(), "the other task's notice")


def test_credentials_that_nothing_can_revoke_are_capped(broker, origin):
    Issuer(origin).add_secret(broker, revocable=False)
    broker.apply(DIRECT)

    def churn(connection):
        while True:
            yield (reply := connection.call("POST", "/v1/leases", {}))
            connection.call("DELETE", f"/v1/leases/{reply.json['id']}")

    with broker.task("direct").connect() as connection:
        assert "outlived" in first(churn(connection), "limit_reached", 1100).text
    assert len(broker.json("status")["usable"]) == 1024


# It mints 1,024 times, so only the long run has it.
test_credentials_that_nothing_can_revoke_are_capped.__test__ = "CHIT_STRESS_STEPS" in os.environ


def test_a_burst_beside_a_busy_task_waits_its_turn_and_is_not_refused(shared, origin):
    bursting, other = shared.task("all"), shared.task("all")

    def client(task):
        with task.connect("api.test") as connection:
            return [connection.call("GET", "/").status for _ in range(15)]

    with ThreadPoolExecutor(17) as pool:
        statuses = sum(pool.map(client, [other] + [bursting] * 16), [])
    assert statuses == [200] * 17 * 15
    assert len(origin.requests) == bursting.end()["uses"] + other.end()["uses"] == len(statuses)
