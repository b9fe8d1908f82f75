"""Templates that tighten from the log: apply --dry-run, suggest, and explain beside the keeper."""

import json
import types

import pytest

WORK = {
    "name": "work",
    "secret": "forge",
    "origin": "https://forge.test",
    "params": {"repo": {"match": "acme/*"}},
    "allow": [
        {"git": "fetch", "repo": "${repo}"},
        {"git": "push", "repo": "${repo}", "refs": ["refs/heads/agent/**"], "delete": True},
        {"http": ["GET", "POST"], "origin": "https://api.test", "path": "/repos/${repo}/**"},
        {"http": "GET", "origin": "https://api.test", "path": "/users/*"},
    ],
}
GRANT = "work:repo=acme/app"
JOB = """
git clone -q https://forge.test/acme/app.git && cd app
git commit -q --allow-empty -m Work
git push -q origin "HEAD:refs/heads/agent/$TASK"
git push -q origin HEAD:main || true
curl -sf https://api.test/repos/acme/app/issues?state=open
curl -s -X DELETE https://api.test/repos/acme/app
"""


@pytest.fixture(scope="module")
def past(shared_broker, forge):
    """A task that still runs, and has pushed, called an API and been refused twice."""
    forge.create("acme/app")
    shared_broker.add_secret("forge", forge.token, "https://forge.test", "https://api.test")
    shared_broker.apply(WORK)
    task = shared_broker.task(GRANT)
    task.exec("sh", "-ec", JOB, env={"TASK": task.id}, cwd=shared_broker.dir)
    return types.SimpleNamespace(broker=shared_broker, task=task)


def test_suggest_keeps_what_was_used_and_lists_the_rest(past, forge):
    result = past.broker.chit("template", "suggest", "work")
    suggested = json.loads(result.stdout)
    assert suggested["allow"] == [
        {"git": "fetch", "repo": "${repo}"},
        {"git": "push", "repo": "${repo}", "refs": ["refs/heads/agent/${task}"]},
        {"http": ["GET"], "origin": "https://api.test", "path": "/repos/${repo}/issues"},
    ]
    assert 'allow[3] { "http": "GET"' in result.stderr
    assert "1 x push refs/heads/main to acme/app" in result.stderr
    assert "1 x DELETE /repos/acme/app on https://api.test" in result.stderr
    foreseen = past.broker.json("template", "apply", "--dry-run", "-", input=result.stdout)[0]
    assert foreseen["replay"]["requests"] > 5 and foreseen["replay"]["changed"] == []

    past.broker.apply({**suggested, "name": "narrow"})
    task = past.broker.task("narrow:repo=acme/app")
    workplace = past.broker.dir / "again"
    workplace.mkdir()
    task.exec("sh", "-ec", JOB, env={"TASK": task.id}, cwd=workplace)
    assert f"refs/heads/agent/{task.id}" in forge.refs("acme/app")
    assert task.get("https://api.test/repos/acme/app/pulls").status == 403


def test_suggest_needs_evidence(past):
    assert (
        "no use that go-read" in past.broker.chit("template", "suggest", "go-read", check=1).stderr
    )


def test_a_dry_run_shows_the_difference_and_its_effect(past):
    main = {"git": "push", "repo": "${repo}", "refs": ["refs/heads/main"], "approval": "use"}
    delete = {"http": "DELETE", "origin": "https://api.test", "path": "/repos/${repo}"}
    changed = {**WORK, "allow": [*WORK["allow"][:2], main, delete], "ttl": "1m"}
    text = past.broker.chit("template", "apply", "--dry-run", "-", input=json.dumps(changed)).stdout
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert lines[0] == "work: would be updated"
    assert {
        '- allow: { "http": "GET", "origin": "https://api.test", "path": "/users/*" }',
        '+ ttl: "1m"',
        "now asks 1 x push refs/heads/main to acme/app on https://forge.test",
        "now refused 1 x GET /repos/acme/app/issues on https://api.test",
        "now allowed 1 x DELETE /repos/acme/app on https://api.test",
        past.task.id,
    } <= set(lines)
    assert sum(line.startswith("now ") for line in lines) == 3
    assert past.broker.json("template", "show", "work") == WORK


def test_explain_agrees_with_the_keeper_and_works_without_it(broker):
    rules = [{"http": "GET", "path": "/a/**"}, {"http": "*", "path": "/q", "query": {"k": "v"}}]
    deny = [{"http": "GET", "path": "/a/no"}]
    broker.apply({"name": "api", "origin": "https://api.test", "allow": rules, "deny": deny})
    task = broker.task("api")
    requests = [("GET", "/a/1"), ("GET", "/a/NO/"), ("PUT", "/q?k=v"), ("PUT", "/q?k=w")]
    for method, target in requests:
        task.request(method, f"https://api.test{target}")
    broker.stop()
    decided = [r for r in task.records() if r["event"] in ("use", "deny")]
    for (method, target), record in zip(requests, decided, strict=True):
        told = broker.json("template", "explain", "api", method, target, check=False)
        assert (told["allowed"], told["rule"]) == (record["event"] == "use", record["rule"])
    assert not broker.listening()


def test_apply_lists_the_tasks_that_keep_the_old_version(shared_broker):
    def version(path):
        return {
            "name": "api",
            "origin": "https://api.test",
            "allow": [{"http": "GET", "path": path}],
        }

    shared_broker.apply(version("/**"))
    old = shared_broker.task("api")
    applied = shared_broker.chit("template", "apply", "-", input=json.dumps(version("/a")))
    assert "api: updated" in applied.stdout and old.id in applied.stdout
    assert old.get("https://api.test/b").status == 200
    assert shared_broker.task("api").get("https://api.test/b").status == 403
