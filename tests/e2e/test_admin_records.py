"""Changes of settings and roles, and refused admin calls, are in the log."""

import json
import sys
from pathlib import Path

import pytest

from harness import Task, need_root, run, wait_for
from harness.scopes import api_template, with_api
from harness.vault import files_with

BROKER, LAUNCHER, AUDITOR, STRANGER, FLOODER, CROWD = range(43000, 43006)
ROLES = {"auditor": {"users": [AUDITOR]}, "launchers": [{"users": [LAUNCHER], "templates": ["ci"]}]}
SECRET = "hunter2-0123456789"
CALLS = """
import os, socket, sys
path, request, first, users, times = *sys.argv[1:3], *map(int, sys.argv[3:])
for uid in range(first, first + users):
    os.seteuid(uid)
    for _ in range(times):
        with socket.socket(socket.AF_UNIX) as one:
            one.connect(path)
            one.sendall(request.encode() + b" HTTP/1.0\\r\\n\\r\\n")
            assert b" 403 " in one.makefile("rb").read()
    os.seteuid(0)
"""


def log(broker, *flags):
    lines = broker.chit("audit", "log", "--json", *flags).stdout.splitlines()
    return list(map(json.loads, lines))


def configure(broker, **changes):
    path = broker.home / "config.json"
    config = {**json.loads(path.read_text()), **changes}
    path.write_text(json.dumps({key: value for key, value in config.items() if value is not None}))
    broker.restart()
    return broker.records("broker.settings")[-1]


def test_settings_are_recorded_when_they_change_and_without_secrets(broker, tmp_path):
    [first] = broker.restart().records("broker.settings")
    assert "changed" not in first and first["settings"]["connect_to"]

    hook = ["curl", f"https://api.test/{SECRET}"]
    record = configure(
        broker, proxy=f"http://{SECRET}:a/b@{SECRET}@127.0.0.1:9", notify_command=hook
    )
    assert sorted(record["changed"]) == ["notify_command", "proxy"]
    assert record["settings"]["proxy"] == "http://[not recorded]@127.0.0.1:9"
    assert record["settings"]["notify_command"] == ["curl", "[not recorded]"]
    assert files_with(broker.dir, SECRET.encode()) == [broker.home / "config.json"]

    broker.chit("audit", "archive", tmp_path / "old.jsonl")
    assert not broker.restart().records("broker.settings")
    assert configure(broker, proxy="http://other:password@127.0.0.1:9")["changed"] == ["proxy"]
    assert configure(broker, proxy=None, approval_timeout="1m")
    assert "changed: approval_timeout=1m proxy unset" in broker.chit("audit", "log").stdout


def test_other_certificates_under_the_same_name_are_a_change(make_broker, ca, tmp_path):
    broker, roots = make_broker(start=False), tmp_path / "roots.pem"
    broker.flags = ["--ca-file", roots]
    roots.write_text(Path(ca.path).read_text())
    broker.start()
    roots.write_text(roots.read_text() + Path(ca.issue("api.test")[0]).read_text())
    assert broker.restart().records("broker.settings")[-1]["changed"] == ["ca_sha256"]


def test_roles_follow_the_settings_and_the_systems_groups(make_broker, tmp_path):
    need_root()
    passwd, group = tmp_path / "passwd", tmp_path / "group"
    passwd.write_text("root:x:0:0:::\nann:x:44001:44000:::\nbob:x:44002:100:::\n")
    group.write_text("ops:x:44000:\n")
    mounts = 'mount --bind "$0/passwd" /etc/passwd; mount --bind "$0/group" /etc/group; exec "$@"'
    private = "unshare", "--mount", "sh", "-ec", mounts, tmp_path
    broker = make_broker(start=False, config={"roles": {"admin": {"groups": ["ops"]}}})
    broker.start(*private)
    ops = {"role": "admin", "group": "ops", "gid": 44000}
    ann, bob = ({**ops, "user": name, "uid": 44001 + i} for i, name in enumerate(["ann", "bob"]))
    [first] = broker.records("broker.roles")
    assert first["holders"] == [ops, ann] and "added" not in first

    group.write_text("ops:x:44000:bob\nother:x:5:\n")
    [joined] = log(broker, "--user", "bob")
    assert (joined["event"], joined["added"], joined["removed"]) == ("broker.roles", [bob], [])
    group.write_text("ops:x:44000:bob\n")
    broker.chit("status")
    broker.stop()
    assert len(broker.start(*private).records("broker.roles")) == 2

    broker.stop()
    group.write_text("ops:x:44000:\n")
    table = broker.start(*private).chit("audit", "log", "--user", "44002").stdout
    assert "added: admin bob through group ops" in table and "removed: admin bob" in table
    assert configure(broker, roles=None)["changed"] == ["roles"]
    assert broker.records("broker.roles")[-1]["removed"] == [ops, ann]


@pytest.fixture
def shared(make_broker):
    need_root()
    broker = make_broker(uid=BROKER, config={"roles": ROLES})
    return with_api(broker, api_template("ci"), api_template("prod"))


def test_a_refused_call_is_recorded_with_who_and_what(shared):
    other = shared.task("prod")
    lease = other.lease()
    own = Task(shared, shared.json("task", "create", "--grant", "ci", uid=LAUNCHER))
    for allowed in (["task", "list"], ["template", "list"], ["task", "end", own.id]):
        shared.chit(*allowed, uid=LAUNCHER)
    shared.chit("task", "end", "t-mistyped", uid=LAUNCHER, check=1)
    cases = [
        (STRANGER, f"secret add new --origin {other.id}.test", "POST /v1/secrets", {}),
        (STRANGER, f"secret remove {SECRET}", "DELETE /v1/secrets/*", {}),
        (AUDITOR, "secret remove api", "DELETE /v1/secrets/api", {"code": "forbidden"}),
        (LAUNCHER, "task create --grant prod", "POST /v1/tasks", {"template": "prod"}),
        (LAUNCHER, f"task create --grant {SECRET}", "POST /v1/tasks", {"template": None}),
        (LAUNCHER, f"task end {other.id}", f"DELETE /v1/tasks/{other.id}", {"task": other.id}),
        (LAUNCHER, f"lease revoke {lease['id']}", f"DELETE /v1/leases/{lease['id']}", {}),
        (LAUNCHER, f"grant revoke {lease['grant']}", f"DELETE /v1/grants/{lease['grant']}", {}),
    ]
    for uid, command, _, _ in cases:
        shared.chit(*command.split(), uid=uid, input=SECRET, check=1)

    refused = log(shared, "--outcome", "refused")
    assert len(refused) == len(cases)
    for record, (uid, _, request, more) in zip(refused, cases):
        assert (record["event"], record["uid"]) == ("admin.deny", uid)
        assert "{method} {path}".format(**record["request"]) == request
        assert {key: record.get(key) for key in more} == more
    assert log(shared, "--user", str(STRANGER)) == refused[:2]
    assert "DELETE /v1/secrets/api [forbidden]" in shared.chit("audit", "log").stdout
    assert not files_with(shared.dir, SECRET.encode())
    assert [task["refusals"] for task in shared.json("audit", "report")["tasks"]] == [0, 0]


def test_a_flood_of_refusals_is_counted_and_hides_no_kind_of_call(shared):
    def call(request, uid, users=1, times=1):
        run(sys.executable, "-c", CALLS, shared.admin_socket, request, uid, users, times)

    def total(**fields):
        return sum(record.get("count", 1) for record in shared.records("admin.deny", **fields))

    call("GET /v1/status", FLOODER, times=1000)
    call("POST /v1/stop", FLOODER)
    wait_for(lambda: total(uid=FLOODER) == 1001, "the summaries")
    assert shared.records("admin.deny")[-1]["calls"]["POST /v1/stop"] == 1
    assert len(shared.records("admin.deny")) < 45

    call("GET /v1/status", CROWD, users=500)
    shared.stop()
    assert total() == 1501 and len(shared.records("admin.deny")) < 90
    assert "POST /v1/stop (1)" in shared.chit("audit", "log", "--user", str(FLOODER)).stdout


def test_a_connection_that_is_turned_away_is_recorded(shared):
    script = f"""import socket
held = [socket.socket(socket.AF_UNIX) for _ in range(5)]
[one.connect("{shared.admin_socket}") for one in held]
held[-1].recv(1)"""
    run(sys.executable, "-c", script, uid=STRANGER)
    assert shared.wait_records("admin.deny", uid=STRANGER)[0]["code"] == "limit_reached"
