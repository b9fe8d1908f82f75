"""The OpenAPI files name the routes and the codes that the code has.

The harness holds every reply of every other test against them too."""

import re

import jsonschema
import pytest
from harness import ROOT, contracts


def operations(api):
    for path, item in contracts.load(f"{api}.openapi.yaml")["paths"].items():
        for method in set(item) - {"parameters"}:
            yield method.upper(), re.sub(r"{\w+}", "*", path)


def test_the_admin_file_has_every_route_of_the_keeper():
    source = "".join(path.read_text() for path in (ROOT / "broker/keeper/admin").glob("admin_*.c"))
    assert set(operations("admin")) == set(re.findall(r'{"([A-Z]+)", "(/[^"]*)"', source))


def test_every_agent_route_exists(broker):
    broker.apply(
        {"name": "open", "origin": "https://api.test", "allow": [{"http": "GET", "path": "/"}]}
    )
    task = broker.task("open")
    absent = task.api("GET", "/v1/absent").json["hint"]
    for method, path in operations("agent"):
        reply = task.api(method, path.replace("*", "x"), {} if method == "POST" else None)
        assert reply.status != 405 and reply.json.get("hint") != absent, (method, path)


def test_every_error_code_is_listed():
    codes = re.findall(r'X\(ERR_\w+, "(\w+)"', (ROOT / "base/err.h").read_text())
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
