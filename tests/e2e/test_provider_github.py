"""The `github-app` kind against a strict fake, and through it how the keeper mints."""

import base64
import hashlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import jsonschema
import pytest
from harness import wait_for
from harness.github import APP_ID, CLIENT_ID, GitHub, description, document, error, validate
from harness.vendor import PKCS1, edited, lost, pem, rsa_key

API = "https://api.github.com"
APP = f"{API}/repos/acme/app"
FETCH = {"git": "fetch", "repo": "acme/app", "origin": "https://github.com"}
DIRECT = {"name": "direct", "secret": "github", "delivery": "direct", "allow": [FETCH]}
READ = {"name": "read", "secret": "github", "origin": API}
READ["allow"] = [{"http": "GET", "path": "/repos/acme/app/**"}]
OPEN = {"name": "open", "origin": "https://api.test", "allow": [{"http": "GET", "path": "/**"}]}


@pytest.fixture
def github(ca):
    with GitHub(ca) as server:
        yield server


@pytest.fixture
def broker(github, make_broker):
    broker = make_broker({"api.github.com": github})
    key = pem(rsa_key(), PKCS1)
    broker.add_secret("github", key, "https://github.com", API, kind="github-app", app_id=APP_ID)
    broker.apply(DIRECT, READ, OPEN)
    return broker


def seconds_until(text):
    return datetime.fromisoformat(text).timestamp() - time.time()


def refusal(task):
    reply = task.api("POST", "/v1/leases", {})
    assert reply.status == 502, reply
    return reply.json


def test_the_fake_notices_what_the_description_forbids():
    create = description()["paths"]["/app/installations/{installation_id}/access_tokens"]["post"]
    for value, holder in [
        ({"repos": ["app"]}, create["requestBody"]),
        ({"permissions": {"content": "read"}}, create["requestBody"]),
        ({"token": "ghs_x"}, create["responses"]["201"]),
    ]:
        with pytest.raises(jsonschema.ValidationError):
            validate(value, holder, closed=True)


def test_built_in_templates_mint_only_what_they_need(broker, github):
    asked = {}
    for name in ("github-read", "github-push", "github-pr"):
        task = broker.task(f"{name}:repo=Acme/App")
        task.get("https://github.com/Acme/App.git/info/refs?service=git-upload-pack")
        task.get(f"{API}/repos/Acme/App")
        [asked[name]] = github.tokens.values()
        assert task.end()["usable"] == [] and github.tokens == {}

    assert all(body["repositories"] == ["app"] for body in asked.values())
    writes = {n: {k for k, v in b["permissions"].items() if v != "read"} for n, b in asked.items()}
    assert writes == {
        "github-read": set(),
        "github-push": {"contents"},
        "github-pr": {"pull_requests"},
    }


@pytest.mark.parametrize("more", [{}, {"checks": "write", "statuses": "read", "actions": "read"}])
def test_optional_permissions_are_asked_for_if_the_app_has_them(broker, github, more):
    github.permissions.update(more, secrets="read")

    assert broker.task("github-dev:repo=acme/app").get(APP).status == 200

    [asked] = github.tokens.values()
    needed = {"metadata": "read", "issues": "read", "contents": "write", "pull_requests": "write"}
    assert asked["permissions"] == {**needed, **dict.fromkeys(more, "read")}


def test_a_query_is_sent_again_while_the_token_is_new(broker, github):
    github.once("POST", error(403, "Resource not accessible by integration"), "/graphql")
    task = broker.task("github-read:repo=acme/app")

    reply = task.request("POST", f"{API}/graphql", json={"query": "{ viewer { login } }"})

    assert reply.status == 200 and len(github.seen("POST", "/graphql")) == 2


def test_the_token_stays_outside_and_the_logs_can_be_joined(broker, github):
    task = broker.task("read")

    assert task.get(APP).json == {"path": "/repos/acme/app"}

    [(token, asked)] = github.tokens.items()
    [mint] = task.records("credential.mint")
    assert asked == {
        "repositories": ["app"],
        "permissions": {"metadata": "read", "contents": "read"},
    }
    assert mint["upstream_id"] == base64.b64encode(hashlib.sha256(token.encode()).digest()).decode()
    assert task.id in github.seen("POST")[0].headers["User-Agent"]
    assert token not in json.dumps(broker.records()) + broker.log()
    assert not any(token.encode() in path.read_bytes() for path in broker.home.glob("chit.db*"))


def test_a_direct_lease_is_the_long_token_and_dies_with_the_task(broker, github):
    task = broker.task("direct")

    lease = task.lease()

    assert list(github.tokens) == [lease["token"]] and len(lease["token"]) > 500
    assert 3400 < seconds_until(lease["usable_until"]) <= 3600
    assert task.end()["usable"] == [] and github.tokens == {}


def test_enterprise_server_with_a_client_id_and_a_whole_owner(make_broker, ca):
    with GitHub(ca, base="/api/v3") as github:
        broker = make_broker({"ghe.test": github})
        key = b"\xef\xbb\xbf" + pem(rsa_key()).replace("\n", "\r\n").encode()
        broker.add_secret("github", key, "https://ghe.test", kind="github-app", app_id=CLIENT_ID)
        rule = {"http": "POST", "path": "/api/v3/repos/acme/*/pulls"}
        broker.apply({**READ, "origin": "https://ghe.test", "allow": [rule]})
        task = broker.task("read")

        assert task.request("POST", "https://ghe.test/api/v3/repos/acme/lib/pulls").status == 200

        rights = {"metadata": "read", "pull_requests": "write"}
        assert list(github.tokens.values()) == [{"permissions": rights}]
        assert "the app Agents" in broker.chit("secret", "test", "github").stdout
        task.end()


def test_a_broader_reply_is_revoked_and_refused(broker, github):
    task = broker.task("direct")
    both = [document("repository", name=name) for name in ("app", "lib")]
    for change, cause in [
        ({"permissions": {"contents": "write"}}, "the permission contents"),
        ({"permissions": {"contents": "read", "issues": "read"}}, "the permission issues"),
        ({"repository_selection": "all"}, "every repository"),
        ({"repositories": both}, "another repository"),
    ]:
        github.once("POST", edited(**change))

        problem = refusal(task)

        assert cause in problem["detail"] and "revoked" in problem["detail"]
        assert github.tokens == {} and "ghs_" not in json.dumps(problem)


def test_a_refused_token_that_cannot_be_revoked_at_once_is_queued(broker, github):
    github.once("POST", edited(repository_selection="all"))
    github.once("DELETE", error(502, "Bad Gateway"))
    github.once("DELETE", error(401, "Bad credentials"))  # a new token, not yet replicated

    assert "given to nobody" in refusal(broker.task("direct"))["detail"]

    broker.wait_records("credential.revoke")
    assert github.tokens == {} and len(github.seen("DELETE")) == 3


def test_upstream_errors_reach_the_agent_with_their_cause(broker, github):
    elsewhere = {**DIRECT, "name": "elsewhere", "allow": [{**FETCH, "repo": "acme/other"}]}
    broker.apply(elsewhere, {**READ, "name": "much", "mint": {"permissions": {"actions": "write"}}})

    missing = refusal(broker.task("elsewhere"))
    proxied = broker.task("much").get(APP)
    broker.chit("secret", "rotate", "github", input=pem(rsa_key("other")))
    wrong = refusal(broker.task("direct"))

    assert "acme/other (HTTP 404)" in missing["detail"] and "install the app" in missing["hint"]
    assert (proxied.status, proxied.error) == (502, "upstream_failed")
    assert "not granted to this installation" in proxied.json["message"]
    assert "could not be decoded" in wrong["detail"] and "chit secret test" in wrong["hint"]
    assert len(github.requests) == 4, "a final error is not retried"


def test_an_error_that_echoes_the_request_shows_no_secret(broker, github):
    github.once("GET", lambda request, _: error(401, f"bad: {request.headers['Authorization']}"))

    problem = refusal(broker.task("direct"))

    shown = json.dumps([problem, broker.records()]) + broker.log()
    assert "bad: Bearer [redacted]" in problem["detail"]
    assert not any(
        part in shown for part in github.requests[0].headers["Authorization"][7:].split(".")
    )


@pytest.mark.parametrize("offset", [-1800, 1800])
def test_a_wrong_clock_is_corrected_by_the_date_header(broker, github, offset):
    github.clock_offset = offset

    lease = broker.task("direct").lease()

    assert len(github.seen("GET")) == 2 and 3400 < seconds_until(lease["usable_until"]) <= 3610


def test_a_slow_mint_blocks_no_other_task_and_is_shared(broker, github):
    release = threading.Event()
    github.once("POST", lambda request, usual: release.wait(100) and usual())
    slow, other = broker.task("read"), broker.task("read", "open")

    with ThreadPoolExecutor(16) as pool:
        waiting = [pool.submit(slow.get, APP) for _ in range(16)]
        try:
            wait_for(lambda: github.seen("POST"), "the mint")
            assert other.get("https://api.test/").status == other.get(APP).status == 200
            assert not any(request.done() for request in waiting)
        finally:
            release.set()

    assert [request.result().status for request in waiting] == [200] * 16
    assert len(slow.records("credential.intent")) == 1 and len(github.seen("POST")) == 2


def test_a_task_that_ends_during_a_mint_leaves_no_token(broker, github):
    task = broker.task("direct")
    github.once(
        "POST", lambda request, usual: wait_for(lambda: task.records("task.end")) and usual()
    )

    with ThreadPoolExecutor(1) as pool:
        pool.submit(task.shim, "token", "direct", check=1)
        wait_for(lambda: github.seen("POST"), "the mint")
        task.end()

    broker.wait_records("credential.revoke")
    assert github.tokens == {}


def test_retry_after_is_honoured(broker, github):
    github.once("POST", error(403, "secondary rate limit", {"Retry-After": "1"}))

    broker.task("direct").lease()

    first, second = github.seen("POST")
    assert second.time - first.time >= 0.99


def test_a_spent_rate_limit_pauses_the_secret_for_every_task(broker, github):
    limit = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 900)}
    github.once("POST", error(403, "API rate limit exceeded", limit))

    first, second = refusal(broker.task("direct")), refusal(broker.task("direct"))

    assert "rate limit exceeded" in first["detail"] and "pause of 1" in second["detail"]
    assert len(github.requests) == 2


def test_a_lost_reply_is_accounted_for_and_not_repeated(broker, github):
    github.once("POST", lost)
    task = broker.task("direct")

    assert "no answer from GitHub" in refusal(task)["detail"]

    [linger] = broker.wait_records("credential.linger")
    [usable] = task.end()["usable"]
    assert len(github.seen("POST")) == 1
    assert (usable["state"], usable["credential"]) == ("unknown", linger["credential"])
    assert 3500 < seconds_until(usable["usable_until"]) < 3700


def test_a_failure_before_anything_is_created_is_retried(broker, github):
    github.once("GET", error(502, "Bad Gateway"))

    assert broker.task("direct").lease()["token"] in github.tokens


def test_a_scope_that_cannot_be_narrowed_is_refused_before_any_task(broker, github):
    template = {**DIRECT, "name": "broad", "allow": [{**FETCH, "repo": "*/*"}]}

    applied = broker.api("POST", "/v1/templates", {"templates": [template]})
    created = broker.api("POST", "/v1/tasks", {"grants": ["broad"]})

    assert "OWNER/NAME" in applied.text + created.text and created.status >= 400
    assert github.requests == []
