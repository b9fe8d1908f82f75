"""Changing what running tasks may do."""

import pytest

from harness.scopes import API, Stream, api_template, with_api

OTHER = {"name": "other", "origin": "https://other.test", "allow": [{"http": "GET", "path": "/**"}]}


@pytest.fixture
def broker(broker):
    return with_api(broker, api_template("all"), api_template("a", "/a/**"), OTHER)


def test_a_grant_added_to_a_running_task_works_at_once_and_after_a_restart(broker):
    task = broker.task("a")
    assert task.get("https://other.test/").error == "out_of_scope"
    broker.chit("grant", "add", task.id, "other")
    assert task.get("https://other.test/").status == 200
    assert "already has" in broker.chit("grant", "add", task.id, "other", check=1).stderr
    broker.restart()
    assert task.get("https://other.test/").status == 200


def test_a_revoked_grant_is_cut_and_gives_way_to_a_narrower_one(broker, origin):
    task = broker.task("all")
    stream = Stream(origin, task)
    broker.chit("grant", "revoke", task.info["grants"][0]["id"])
    assert stream.was_cut()
    broker.chit("grant", "add", task.id, "a")
    assert task.get(f"{API}/a/1").status == 200
    assert task.get(f"{API}/b").error == "grant_suspended"
    assert "error" in broker.wait_records("result")[0]


def test_an_incident_ends_the_tasks_of_a_secret_or_all(broker, origin):
    holder, asker, bystander = broker.task("all"), broker.task(ask=["a"]), broker.task("other")
    stream = Stream(origin, holder)
    assert "--secret api" in broker.chit("secret", "remove", "api", check=1).stderr
    assert "'api'" in broker.chit("task", "end", "--secret", "apii", check=1).stderr

    ended = broker.json("task", "end", "--secret", "api")
    assert {task["id"] for task in ended} == {holder.id, asker.id}
    assert stream.was_cut() and not holder.dir.exists()
    assert bystander.get("https://other.test/").status == 200
    broker.chit("secret", "remove", "api")
    broker.chit("task", "end", "--all")
    assert broker.json("task", "list") == []


def test_a_changed_template_leaves_running_grants_and_lists_their_tasks(broker):
    old, _ = broker.task("all"), broker.task("a")
    (outcome,) = broker.apply(api_template("all", "/narrow"))
    assert (outcome["change"], outcome["tasks"]) == ("updated", [old.id])
    broker.restart()
    assert old.get(f"{API}/wide").status == 200
    assert broker.task("all").get(f"{API}/wide").error == "out_of_scope"


def test_templates_are_applied_all_or_not_at_all(broker):
    elsewhere = api_template("bad", origin="https://other.test")
    reply = broker.api("POST", "/v1/templates", {"templates": [api_template("good"), elsewhere]})
    assert reply.status >= 400 and "other.test" in reply.text
    assert broker.api("GET", "/v1/templates/good").status == 404
    assert broker.records("template.apply", template="good") == []


def test_a_rotated_secret_is_used_from_the_next_request(broker, origin):
    task = broker.task("all")
    token = task.lease()["token"]
    stream = Stream(origin, task, token)
    broker.chit("secret", "rotate", "api", input="the-new-master-key\n")
    assert task.get(API, token=token).status == 200 and stream.flows(ticks=5)
    assert origin.requests[-1].headers["Authorization"] == "Bearer the-new-master-key"
    task.end()
