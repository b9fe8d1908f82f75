"""Both ends of a COPY or MOVE are judged, against a real nginx with its dav module."""

import json
import os
import shutil

import pytest

from harness import free_port, need, scratch
from harness.approver import refused_approval
from harness.service import Service, call

DAV = "https://dav.test"
CONFIG = """
daemon off; master_process off; pid {dir}/pid; error_log stderr; {user}
events {{}}
http {{
    access_log off;
    client_body_temp_path {dir}/t; proxy_temp_path {dir}/t; fastcgi_temp_path {dir}/t;
    uwsgi_temp_path {dir}/t; scgi_temp_path {dir}/t;
    server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate {cert}; ssl_certificate_key {key};
        root {dir}/root; dav_methods PUT DELETE MKCOL COPY MOVE; create_full_put_path on;
        location = /ready {{ return 200; }}
    }}
}}
"""
TEMPLATE = {
    "name": "dav",
    "origin": DAV,
    "allow": [
        {"http": "*", "path": "/work/**"},
        {"http": "PUT", "path": "/work/prod/**", "approval": "use"},
    ],
    "deny": [
        {"http": "*", "path": "/work/team/closed/**"},
        {"http": "PUT", "path": "/work/no-put/**"},
        {"http": "GET", "path": "/work/no-get/**"},
        {"http": "DELETE", "path": "/work/no-delete/**"},
    ],
}
FILES = ["work/a", "work/folder/a", "work/team/closed/a", "work/no-get/a", "work/no-delete/a"]


@pytest.fixture(scope="module")
def nginx(ca):
    folder, port, (cert, key) = scratch(), free_port(), ca.issue("dav.test", "127.0.0.1")
    user = "user root;" if os.geteuid() == 0 else ""
    config = folder / "nginx.conf"
    config.write_text(CONFIG.format(dir=folder, port=port, cert=cert, key=key, user=user))
    command = [need("nginx"), "-e", "stderr", "-c", config]
    with Service(command, lambda: call(port, ca, "GET", "/ready")) as server:
        server.port, server.root = port, folder / "root"
        yield server


@pytest.fixture
def files(nginx):
    """Fills the server anew, and gives a function that lists its files."""
    root = nginx.root
    shutil.rmtree(root, ignore_errors=True)
    for name in FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return lambda: {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def broker(make_shared_broker, nginx):
    broker = make_shared_broker({"dav.test": nginx})
    broker.apply(TEMPLATE)
    return broker


@pytest.fixture(scope="module")
def task(broker):
    return broker.task("dav")


def send(task, method, path, destination):
    return task.request(method, DAV + path, headers={"Destination": destination})


def test_an_allowed_copy_or_move_works_and_is_recorded(broker, files):
    task = broker.task("dav")
    for method, path, destination in [
        ("COPY", "/work/a", "https://DAV.test:443/work/%62%20%C3%A9"),
        ("MOVE", "/work/a", "/work/team/c"),
        ("MOVE", "/work/folder/", f"{DAV}/work/moved/"),
        ("COPY", "/work/no-delete/a", "/work/no-get/b"),
    ]:
        assert send(task, method, path, destination).status in (201, 204)
    assert set(files()) - set(FILES) == {"work/b é", "work/team/c", "work/moved/a", "work/no-get/b"}
    assert task.records("use")[0]["action"]["destination"] == "/work/b%20%C3%A9"
    assert "MOVE /work/a to /work/team/c" in broker.chit("audit", "log", "--task", task.id).stdout


@pytest.mark.parametrize(
    "method, path, destination, words",
    [
        ("MOVE", "/work/a", f"{DAV}/work/team/closed/a", "MOVE to /work/team/closed/a is refused"),
        ("COPY", "/work/a", "/work/team/%63losed/b", "deny[0]"),
        ("COPY", "/work/a", "/elsewhere", "COPY to /elsewhere is not allowed"),
        ("COPY", "/work/a", "/work/no-put/a", "deny[1]"),
        ("COPY", "/work/no-get/a", "/work/b", "deny[2]"),
        ("MOVE", "/work/no-delete/a", "/work/b", "deny[3]"),
        ("MOVE", "/work/a", "/work/no-delete/a", "deny[3]"),
        ("COPY", "/work/team/", "/work/shown/", "deny[0]"),
        ("MOVE", "/work/folder/", "/work/team/", "deny[0]"),
        ("MOVE", "/work/a", "/work/team//closed/a", "empty segment"),
        ("MOVE", "/work/a", "/work/team/./closed/a", "dot segment"),
        ("MOVE", "/work/a", "/work/team%2Fclosed/a", "encoded slash"),
        ("MOVE", "/work/a", "/work/team/closed?/a", "not a plain URL"),
        ("MOVE", "/work/a", "https://dav.test.other.test/work/b", "the request goes to"),
        ("MOVE", "/work/a", "team/closed/a", "not a URL"),
    ],
)
def test_neither_end_gets_past_a_rule(task, files, method, path, destination, words):
    reply = send(task, method, path, destination)
    assert files() == {name: name for name in FILES}
    assert reply.error and words in reply.text


def test_a_second_destination_is_refused(task, files):
    headers = {"Destination": "/work/b", "destination": "/work/team/closed/b"}
    assert "repeated" in task.request("MOVE", f"{DAV}/work/a", headers=headers).text


def test_the_approver_is_shown_the_destination(broker, task, files):
    approval = refused_approval(broker, lambda: send(task, "MOVE", "/work/a", "/work/prod/a"))
    assert "MOVE /work/a to /work/prod/a" in approval["summary"] and "work/prod/a" not in files()


def test_explain_and_suggest_know_both_ends(broker, files):
    assert (
        "deny[1]"
        in broker.chit(
            "template", "explain", "dav", "COPY", "/work/a", "/work/no-put/a", check=1
        ).stdout
    )
    broker.apply({"name": "wide", "origin": DAV, "allow": [{"http": "*", "path": "/**"}]})
    assert send(broker.task("wide"), "MOVE", "/work/a", "/work/b").status in (201, 204)
    rules = json.loads(broker.chit("template", "suggest", "wide").stdout)["allow"]
    assert rules == [{"http": ["MOVE"], "path": path} for path in ["/work/a", "/work/b"]]
