"""The `gitlab` kind against a strict fake."""

import datetime

import pytest
from harness.clock import Clock
from harness.gitlab import GitLab
from harness.vendor import edited, lost

BASE = {"secret": "gitlab", "origin": "https://gitlab.com"}
FETCH = {"git": "fetch", "repo": "acme/team/app"}
NOTES = "/api/v4/projects/acme%2Fteam%2Fapp/issues/1/notes"
DIRECT = {**BASE, "name": "direct", "delivery": "direct", "allow": [FETCH]}


@pytest.fixture
def gitlab(ca):
    with GitLab(ca) as server:
        yield server


@pytest.fixture
def broker(gitlab, make_broker):
    broker = make_broker({"gitlab.com": gitlab})
    broker.add_secret("gitlab", gitlab.master + "\n", "https://gitlab.com", kind="gitlab")
    broker.apply(DIRECT)
    return broker


def refusal(task):
    reply = task.api("POST", "/v1/leases", {})
    assert reply.status == 502, reply
    return reply.json["detail"]


def test_role_and_scopes_come_from_the_rules(broker, gitlab):
    broker.apply(
        {**BASE, "name": "look", "allow": [{"http": "GET", "path": NOTES}]},
        {**BASE, "name": "note", "allow": [FETCH, {"http": ["GET", "POST"], "path": NOTES}]},
    )
    refs = "/acme/team/app.git/info/refs?service=git-upload-pack"
    for grant, path, level, scopes in [
        ("gitlab-read:repo=acme/team/app", refs, 20, ["read_repository", "read_api"]),
        ("gitlab-push:repo=acme/team/app", refs, 30, ["write_repository"]),
        ("look", NOTES, 20, ["read_api"]),
        ("note", NOTES, 30, ["read_repository", "api"]),
    ]:
        task = broker.task(grant)

        status = task.get("https://gitlab.com" + path).status

        [token] = gitlab.live()
        assert (token["access_level"], token["scopes"]) == (level, scopes), grant
        assert task.id in token["name"] and (status == 200 or path == refs)
        assert task.records("credential.mint")[0]["upstream_id"] == str(token["id"])
        assert task.end()["usable"] == [] and gitlab.live() == []


def test_a_token_would_expire_at_the_first_midnight_after_its_lease(broker, gitlab):
    lease = broker.task("direct").lease()

    day = datetime.date.fromisoformat(lease["expires_at"][:10]) + datetime.timedelta(days=1)
    assert gitlab.tokens[0]["expires_at"] == str(day)
    assert lease["usable_until"] == f"{day}T00:00:00.000Z"


def test_a_helper_gets_a_new_lease_before_the_old_one_expires(broker):
    clock = Clock(broker)
    broker.apply({**DIRECT, "ttl": "5m"})
    task = broker.task("direct")

    def ask():
        return task.api("POST", "/v1/credentials", {"origin": BASE["origin"]}).json["token"]

    first = ask()
    clock.skip(60)
    assert ask() == first
    clock.skip(185)  # it has at most 55 s left
    assert ask() != first


def test_a_broader_reply_is_revoked_and_refused(broker, gitlab):
    task = broker.task("direct")
    for change, cause in [
        ({"scopes": ["read_repository", "api"]}, "the scope api"),
        ({"access_level": 40}, "a higher role"),
        ({"expires_at": None}, "a longer life"),
        ({"expires_at": "2999-01-01"}, "a longer life"),
    ]:
        gitlab.once("POST", edited(**change))
        assert cause in refusal(task) and gitlab.live() == []


@pytest.mark.parametrize("failure", [lost, lambda _, usual: usual() and (502, {}, "Bad Gateway")])
def test_after_a_lost_reply_the_token_is_found_by_name(broker, gitlab, failure):
    gitlab.old = True
    others = [gitlab.add(f"someone-else-{number}") for number in range(150)]
    gitlab.once("POST", failure)

    refusal(broker.task("direct"))

    broker.wait_records("credential.revoke")
    assert len(gitlab.seen("POST")) == 1 and len(gitlab.tokens) == 151 and gitlab.live() == others


def test_a_token_that_its_holder_rotated_is_revoked_too(broker, gitlab):
    broker.apply({**DIRECT, "mint": {"scopes": ["api"]}})
    task = broker.task("direct")
    assert task.lease()["usable_until"] is None
    gitlab.tokens[0].update(active=False, revoked=True)
    gitlab.add(gitlab.tokens[0]["name"])

    assert task.end()["usable"] == [] and gitlab.live() == []


def test_revocation_waits_for_a_working_secret(broker, gitlab):
    task = broker.task("direct")
    task.lease()
    gitlab.master = "glpat-the-next-master"

    [usable] = task.end()["usable"]
    assert usable["state"] == "revoking" and "HTTP 401" in usable["error"]
    moved = broker.chit(
        "secret", "rotate", "gitlab", "--set=api_url=https://x.test", input="x", check=1
    )
    assert "cannot change api_url" in moved.stderr
    broker.chit("secret", "rotate", "gitlab", input=gitlab.master)

    broker.wait_records("credential.revoke")
    assert gitlab.live() == []


def test_remove_with_force_gives_a_revocation_up(broker, gitlab):
    task = broker.task("direct")
    task.lease()
    gitlab.once("GET", (429, {"Retry-After": "600"}, "Retry later"))
    task.end()

    assert "--force" in broker.chit("secret", "remove", "gitlab", check=1).stderr
    broker.chit("secret", "remove", "gitlab", "--force")

    assert [usable["state"] for usable in broker.json("status")["usable"]] == ["unrevocable"]


def test_errors_keep_their_cause_and_the_secret_follows_no_redirect(broker, gitlab, origin):
    task = broker.task("direct")
    broker.apply({**DIRECT, "name": "gone", "allow": [{**FETCH, "repo": "acme/gone"}]})

    assert "404 Project Not Found" in refusal(broker.task("gone"))
    gitlab.once("POST", (400, {}, {"message": {"base": [f"{gitlab.master} is on the Free plan"]}}))
    assert "[redacted] is on the Free plan" in refusal(task)
    gitlab.once("POST", (307, {"Location": "https://api.test/"}, ""))
    assert "HTTP 307" in refusal(task) and origin.requests == []


def test_secret_test_needs_the_api_scope(broker, gitlab):
    assert "2031-01-01" in broker.chit("secret", "test", "gitlab").stdout
    gitlab.master_scopes = ["read_api"]
    assert "lacks the scope api" in broker.chit("secret", "test", "gitlab", check=1).stderr
