"""Another tool's wildcards: a new template is refused, and a stored one loads with a warning."""

import json
import shutil

from harness import ROOT

KEYS = {
    "name": "keys",
    "origin": "https://api.test",
    "allow": [{"http": "GET", "path": "/v1/**"}],
    "deny": [{"http": "*", "path": "/v1/users/{id}/keys"}],
}
OWN = '"/v1/users/*/keys"'


def test_a_new_template_is_refused_with_chits_own_spelling(broker, tmp_path):
    path = tmp_path / "keys.json"
    path.write_text(json.dumps(KEYS))
    for command in ["check", "apply"]:
        said = broker.chit("template", command, path, check=1).stderr
        assert 'deny[0].path: "{id}"' in said and OWN in said
    refs = {"git": "push", "repo": "acme/app", "refs": ["refs/heads/{main,master}"]}
    reply = broker.api("POST", "/v1/templates", {"templates": [{**KEYS, "deny": [refs]}]})
    assert reply.status == 400
    assert '["refs/heads/main", "refs/heads/master"]' in reply.json["hint"]
    assert broker.records("template.apply") == []


def test_a_suggestion_never_has_what_apply_would_refuse(broker, tmp_path):
    broker.apply({**KEYS, "deny": []})
    task = broker.task("keys")
    for path in ["/v1/:id", "/v1/{a}/[b]"]:
        task.get(f"https://api.test{path}")
    (tmp_path / "narrow.json").write_text(broker.chit("template", "suggest", "keys").stdout)
    assert (
        "judged otherwise: 0 of 2"
        in broker.chit("template", "apply", "--dry-run", tmp_path / "narrow.json").stdout
    )


def test_a_stored_template_and_its_tasks_load_with_a_warning(make_broker, origin):
    fixture, broker = ROOT / "tests/fixtures/foreign-syntax", make_broker(init=False)
    broker.home.mkdir()
    shutil.copyfile(fixture / "chit.db", broker.database)
    shutil.copyfile(fixture / "test.key", broker.key_file)
    broker.start()
    for command in ["template list", "template show old", "template explain old GET /v1/a"]:
        assert OWN in broker.chit(*command.split()).stderr
    assert OWN in broker.chit("task", "create", "--grant", "old").stderr
    assert OWN in broker.run("old", "true").stderr

    task = broker.task("old")
    broker.restart()
    assert task.get("https://api.test/v1/a").status == 200
    warnings = [json.loads(line) for line in broker.log().splitlines() if "template.warn" in line]
    assert {None, task.id} <= {warning.get("task") for warning in warnings}
    assert all(OWN in warning["message"] for warning in warnings)

    broker.apply({**KEYS, "name": "old", "deny": [{"http": "*", "path": json.loads(OWN)}]})
    assert broker.chit("template", "list").stderr == ""
    assert broker.task("old").get("https://api.test/v1/users/7/keys").status == 403
