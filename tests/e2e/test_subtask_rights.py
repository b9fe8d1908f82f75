"""A subtask never has more than its parent."""

import random

import pytest

from harness import Task
from harness.scopes import API, Stream, api_template, with_api

PATHS = ["/a/1", "/a/2", "/b/1", "/b/2", "/c/1"]
PATTERNS = ["/a/**", "/b/**", "/*/1", "/**", "/a/2", "/c/*"]


@pytest.fixture(scope="module")
def broker(shared_broker):
    templates = api_template("all"), api_template("a", "/a/**"), api_template("few", max_uses=3)
    return with_api(shared_broker, *templates, api_template("each", "/a/**", approval="use"))


def try_subtask(parent, *grants, **fields):
    return parent.api("POST", "/v1/subtasks", {"grants": grants, **fields})


def subtask(parent, *grants, **fields):
    reply = try_subtask(parent, *grants, **fields)
    assert reply.status == 201, reply
    return Task(parent.broker, {**reply.json, "dir": parent.dir / reply.json["dir"]})


def random_template(rng, name):
    template = api_template(name, rng.choice(PATTERNS))
    if rng.random() < 0.5:
        template["deny"] = [{"http": "GET", "path": rng.choice(PATHS)}]
    return template


def reachable(task):
    with task.connect("api.test") as connection:
        return {path for path in PATHS if connection.call("GET", path).status == 200}


@pytest.mark.parametrize("seed", range(8))
def test_a_subtask_never_gains_a_right_or_a_second(broker, seed):
    rng = random.Random(seed)
    names = [f"r{seed}-{n}" for n in range(4)]
    broker.apply(*(random_template(rng, name) for name in names))
    root = parent = broker.task(*names, ttl="10m")
    held, rights = names, reachable(root)
    assert rights
    for _ in range(3):
        for lacking in set(names + ["all"]) - set(held):
            assert try_subtask(parent, lacking).error == "out_of_scope"
        held = rng.sample(held, rng.randint(1, len(held)))
        child = subtask(parent, *held, ttl=f"{rng.randint(2, 20)}m")
        assert (childs := reachable(child)) <= rights
        lease = child.lease(held[0], ttl="1h")
        assert lease["expires_at"] <= child.info["expires_at"] <= parent.info["expires_at"]
        parent, rights = child, childs
    root.end()


@pytest.mark.parametrize("seed", range(3))
def test_a_subtask_never_gains_a_use(broker, origin, seed):
    rng = random.Random(seed)
    limit = rng.randint(3, 12)
    broker.apply(api_template(f"limit{seed}", max_uses=limit))
    family = [broker.task(f"limit{seed}")]
    for step in range(limit + 6):
        if step % 4 == 0 and len(family) < 4:
            family.append(subtask(rng.choice(family), f"limit{seed}"))
        assert rng.choice(family).get(API).error == (None if step < limit else "uses_spent")
    assert len(origin.requests) == family[0].end()["uses"] == limit


def test_leaving_a_grant_out_keeps_its_approvals(broker, origin):
    child = subtask(parent := broker.task("all", "each"), "all")
    with child.connect("api.test") as connection:
        connection.request("GET", "/a/1")
        broker.wait_records("approval.request", task=child.id)
    assert origin.requests == []
    parent.end()


def test_tokens_do_not_cross_and_a_subtask_cannot_grow(broker):
    parent = broker.task("all", "a", ask=["few"])
    child = subtask(parent, "a")
    assert child.get(f"{API}/a", token=parent.lease("a")["token"]).status == 401
    assert parent.get(f"{API}/a", token=child.lease()["token"]).status == 401
    assert child.api("POST", "/v1/leases", {"grant": "few"}).error == "out_of_scope"
    assert child.api("DELETE", f"/v1/subtasks/{parent.id}").status == 404
    assert try_subtask(child, "a", rate=100000).status == 400
    assert "subtask" in broker.chit("grant", "add", child.id, "all", check=1).stderr


def test_revoking_and_ending_reach_down_the_tree(broker, origin):
    parent = broker.task("all")
    child = subtask(parent, "all", name="middle")
    grandchild = subtask(child, "all")
    tree = broker.chit("task", "show", parent.id).stdout
    assert tree.index(parent.id) < tree.index(child.id) < tree.index(grandchild.id)

    stream = Stream(origin, grandchild)
    broker.chit("grant", "revoke", parent.info["grants"][0]["id"])
    assert stream.was_cut() and grandchild.get(API).error == "grant_suspended"
    assert subtask(parent, "all").get(API).error == "grant_suspended"
    broker.chit("grant", "resume", parent.info["grants"][0]["id"])

    stream = Stream(origin, grandchild)
    parent.end()
    assert stream.was_cut()
    assert grandchild.records("task.end")[0]["reason"] == "its parent ended"


def test_depth_and_number_are_capped(broker):
    task = root = broker.task("all")
    for _ in range(4):
        task = subtask(task, "all")
    assert "at most 4 deep" in try_subtask(task, "all").text
    siblings = [subtask(root, "all") for _ in range(28)]
    assert "32 subtasks" in try_subtask(root, "all").text
    assert root.api("DELETE", f"/v1/subtasks/{siblings[0].id}").status == 200
    subtask(root, "all")
    root.end()


def test_a_subtask_and_its_shared_count_survive_a_crash(broker):
    child = subtask(parent := broker.task("few"), "few")
    token = child.lease()["token"]
    assert [parent.get(API).status, child.get(API).status] == [200, 200]
    broker.kill()
    broker.start()
    assert child.get(API, token=token).status == 200
    assert parent.get(API).error == "uses_spent"
