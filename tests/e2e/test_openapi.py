"""The OpenAPI files name the routes and the codes that the code has.

The harness holds every reply of every other test against them too."""

import re
from itertools import product
from pathlib import Path

import jsonschema
import pytest
from harness import contracts
from harness.process import BUILD, program, run


def operations(api):
    for path, item in contracts.load(f"{api}.openapi.yaml")["paths"].items():
        for method in set(item) - {"parameters"}:
            yield method.upper(), re.sub(r"{\w+}", "*", path)


def listed(kind):
    """The rows of one of the product's tables, from tests/support/list_api.c."""
    rows = [line.split() for line in run(BUILD / "tests/list_api").stdout.splitlines()]
    return [tuple(row[1:]) for row in rows if row[0] == kind]


def test_the_admin_file_has_the_routes_of_the_keeper():
    assert set(operations("admin")) == set(listed("route"))


def test_the_agent_file_has_the_routes_that_a_gateway_answers(broker):
    broker.apply(
        {"name": "open", "origin": "https://api.test", "allow": [{"http": "GET", "path": "/"}]}
    )
    task = broker.task("open")

    def call(method, path):
        with task.connect() as connection:
            return connection.call(method, path.replace("*", "x"), {} if method == "POST" else None)

    absent = call("GET", "/v1/absent").json["hint"]

    def exists(method, path):
        reply = call(method, path)
        return reply.status != 405 and reply.json.get("hint") != absent

    # Any path that the gateway knows stands somewhere in the program.
    known = re.findall(rb"/v1/[\w/-]*\w", Path(program("chit-gateway")).read_bytes())
    paths = {path.decode() + argument for path in known for argument in ("", "/*")}
    documented = set(operations("agent"))
    tried = documented | set(product(["GET", "POST", "PUT", "PATCH", "DELETE"], paths))
    assert known and {route for route in tried if exists(*route)} == documented


def test_every_error_code_is_listed():
    codes = [code for (code,) in listed("code")]
    assert contracts.load("common.openapi.yaml")["components"]["schemas"]["Code"]["enum"] == codes


@pytest.mark.parametrize("api", ["agent", "admin", "common"])
def test_schemas_are_valid_and_references_resolve(api):
    name = f"{api}.openapi.yaml"
    for schema in contracts.load(name)["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)
    for file, pointer in re.findall(
        r'\$ref: "([^#"]*)([^"]*)"', (contracts.SCHEMAS / name).read_text()
    ):
        node = contracts.load(file or name)
        for key in pointer.split("/")[1:]:
            node = node[key]


@pytest.mark.parametrize("lease", [{"id": "l-1"}, {"id": "l-1", "usable": [], "extra": 1}])
def test_a_missing_or_unknown_field_is_noticed(lease):
    with pytest.raises(AssertionError, match="does not allow"):
        contracts.validate(lease, "agent.openapi.yaml", "/components/schemas/Returned")
