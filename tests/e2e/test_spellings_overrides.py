"""Parameters and headers that say what a request does, as a real PHP reads their names."""

import itertools

import pytest

from harness import free_port, need, scratch
from harness.service import Service, call

APP = "http://app.test"
SCRIPT = "<?php echo json_encode(['get' => (object) $_GET, 'server' => $_SERVER]);"
TEMPLATE = {
    "name": "app",
    "origin": APP,
    "plaintext": True,
    "allow": [{"http": ["GET", "POST"], "path": "/**"}],
    "deny": [{"http": "*", "path": "/**", "query": {"force_delete": "yes"}}],
}


@pytest.fixture(scope="module")
def php():
    port, script = free_port(), scratch() / "index.php"
    script.write_text(SCRIPT)
    command = [need("php"), "-n", "-d", "arg_separator.input=&;", "-S", f"127.0.0.1:{port}", script]
    with Service(command, lambda: call(port, None, "GET", "/")) as server:
        server.port = port
        yield server


@pytest.fixture(scope="module")
def task(make_shared_broker, php):
    broker = make_shared_broker({"app.test:80": php})
    broker.apply(TEMPLATE)
    return broker.task("app", rate=100000)


def spellings(name):
    """Ways to write a name with an underscore, of which PHP takes some for that name."""
    starts, ends = ["", "+", "%20%20", "a=1;", "["], ["", "[]", "[a]b", "%00x", "[%zz]", "[", "s"]
    for start, mark, end in itertools.product(starts, ["_", "%5F", ".", "+", "[", "-"], ends):
        yield start + name.replace("_", mark) + end


@pytest.mark.parametrize("name", ["_method", "force_delete"])
def test_no_spelling_reaches_php_as_the_name(php, task, name):
    queries = [f"/?{key}=yes" for key in spellings(name)]
    read = [q for q in queries if name in call(php.port, None, "POST", q).json["get"]]
    assert len(read) > 40
    with task.connect() as connection:
        assert [q for q in read if not connection.call("POST", APP + q).error] == []


@pytest.mark.parametrize(
    "key", ["[_method]", "]sudo", "sudo[]", "SUDO", "%C5%BFudo", "_HttpMethod"]
)
def test_the_spellings_of_other_frameworks_are_refused(task, key):
    assert "could change" in task.get(f"{APP}/?{key}=x").text


def test_similar_names_pass(task):
    query = "method=a&payment_method=b&x[_method]=c&q=_method&sudoku=d&force.delete=no"
    assert len(task.get(f"{APP}/?{query}").json["get"]) == 6


@pytest.mark.parametrize(
    "name",
    [
        "Impersonate-User",
        "Impersonate-Extra-scopes",
        "X-WEBAUTH-USER",
        "Remote-User",
        "X-Remote-Group",
        "X-Forwarded-User",
        "X-Auth-Request-Email",
        "X-Redmine-Switch-User",
        "X-Forwarded-Uri",
        "X-Amz-Copy-Source",
    ],
)
def test_a_header_that_names_another_user_or_path_is_refused(php, task, name):
    variable = "HTTP_" + name.upper().replace("-", "_")
    for spelt in [name, name.lower().replace("-", "_"), name.replace("-", ".")]:
        assert variable in call(php.port, None, "GET", "/", headers={spelt: "a"}).json["server"]
        reply = task.get(f"{APP}/", headers={spelt: "a"})
        assert reply.error == "unsupported" and spelt in reply.text


def test_no_header_speaks_for_a_proxy(task):
    names = ["X_Forwarded_For", "X.Real.IP", "X-Forwarded-Prefix", "User-Agent", "X-User-Agent"]
    seen = task.get(f"{APP}/", headers=dict.fromkeys(names, "sent")).json["server"]
    assert {key for key in seen if seen[key] == "sent"} == {"HTTP_USER_AGENT", "HTTP_X_USER_AGENT"}


def test_the_clients_own_credential_is_dropped_in_every_spelling(task):
    seen = task.get(f"{APP}/?access.token=own&a=1", headers={"X_Api_Key": "own"}).json
    assert seen["get"] == {"a": "1"} and "HTTP_X_API_KEY" not in seen["server"]
