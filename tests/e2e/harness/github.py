"""A strict fake of GitHub's API for apps, held to GitHub's own OpenAPI description."""

import functools
import json
import re
import secrets

import jsonschema
import jwt

from .sandbox import need_node_module
from .vendor import Vendor, rfc3339, rsa_key

APP_ID, CLIENT_ID, INSTALLATION = 4242, "Iv23liTestClient", 77
REPOSITORIES = ["app", "lib"]
PERMISSIONS = {"metadata": "read", "contents": "write", "pull_requests": "write", "issues": "read"}
OPERATIONS = {
    ("GET", "/app"): "_app",
    ("GET", "/repos/{owner}/{repo}/installation"): "_installation",
    ("GET", "/users/{username}/installation"): "_installation",
    ("POST", "/app/installations/{installation_id}/access_tokens"): "_create",
    ("DELETE", "/installation/token"): "_revoke",
}


@functools.cache
def description():
    folder = need_node_module("@octokit/openapi") / "@octokit/openapi"
    return json.loads((folder / "generated/api.github.com.json").read_text())


def resolve(node):
    while "$ref" in node:
        node = functools.reduce(dict.get, node["$ref"].split("/")[1:], description())
    return node


def plain_schema(node, closed):
    """OpenAPI 3.0's schema as JSON Schema. With `closed`, an unknown member is an error."""
    node = dict(resolve(node))
    if "properties" in node:
        node["properties"] = {k: plain_schema(v, closed) for k, v in node["properties"].items()}
        node.setdefault("additionalProperties", not closed)
    if "items" in node:
        node["items"] = plain_schema(node["items"], closed)
    for key in {"anyOf", "oneOf", "allOf"} & set(node):
        node[key] = [plain_schema(choice, closed) for choice in node[key]]
    return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") else node


def validate(value, holder, closed=False):
    schema = resolve(holder)["content"]["application/json"]["schema"]
    jsonschema.Draft4Validator(plain_schema(schema, closed)).validate(value)


def filler(node):
    """The least value that a schema accepts, for the members that the tests do not care about."""
    node = resolve(node)
    if node.get("nullable"):
        return None
    if choices := node.get("oneOf") or node.get("anyOf"):
        return filler(choices[0])
    if node["type"] == "object":
        return {key: filler(node["properties"][key]) for key in node.get("required", [])}
    least = {"string": "", "integer": 0, "boolean": False, "array": []}
    return node["enum"][0] if "enum" in node else least[node["type"]]


def document(schema, **members):
    return {
        **filler({**description()["components"]["schemas"][schema], "nullable": False}),
        **members,
    }


def error(status, message, headers=None):
    return status, headers or {}, {"message": message, "documentation_url": "https://docs.test"}


class GitHub(Vendor):
    """The app is installed on acme/app and acme/lib. `tokens` holds the live ones, by value."""

    def __init__(self, ca, base=""):
        description()
        super().__init__(ca)
        self.base, self.tokens, self.permissions = base, {}, dict(PERMISSIONS)

    def _operation(self, request):
        for method, template in OPERATIONS:
            pattern = self.base + re.sub(r"{\w+}", "([^/]+)", template)
            if method == request.method and (match := re.fullmatch(pattern, request.path)):
                operation = description()["paths"][template][method.lower()]
                return operation, getattr(self, OPERATIONS[method, template]), match.groups()
        return None, self._resource, ()

    def answer(self, request):
        operation, handler, arguments = self._operation(request)
        if operation:
            assert request.headers["Accept"] == "application/vnd.github+json"
            assert request.headers["X-GitHub-Api-Version"] == "2022-11-28"
            assert request.headers["User-Agent"] and not request.raw_query
            if "requestBody" in operation:
                assert request.headers["Content-Type"] == "application/json"
                validate(request.json, operation["requestBody"], closed=True)
        return handler(request, *arguments)

    def check(self, request, reply):
        operation, (status, _, body) = self._operation(request)[0], reply
        if not operation or status == 204:
            assert not operation or "204" in operation["responses"]
        elif str(status) in operation["responses"]:
            validate(body, operation["responses"][str(status)])
        else:  # any route may answer with these, and the description does not repeat them
            assert status in (401, 403, 404, 429) or status >= 500
            validate(body, {"$ref": "#/components/responses/not_found"})

    def _refuse_app(self, request):
        scheme, token = request.headers["Authorization"].split()
        assert scheme == "Bearer"
        try:
            untimed = {"verify_exp": False, "verify_iat": False}
            claims = jwt.decode(token, rsa_key().public_key(), ["RS256"], options=untimed)
        except jwt.InvalidSignatureError:
            return error(401, "A JSON web token could not be decoded")
        if claims["iss"] not in (APP_ID, CLIENT_ID):
            return error(404, "Integration not found")
        if not claims["iat"] <= self.now():
            return error(401, "'Issued at' claim ('iat') must be in the past")
        if not self.now() < claims["exp"] <= self.now() + 600:
            return error(401, "'Expiration time' claim ('exp') is not within ten minutes")
        return None

    def _app(self, request):
        app = document("integration", id=APP_ID, name="Agents", installations_count=1)
        return self._refuse_app(request) or (200, {}, app)

    def _installation(self, request, owner, repo=None):
        if refusal := self._refuse_app(request):
            return refusal
        if owner.lower() != "acme" or repo not in [None, *REPOSITORIES]:
            return error(404, "Not Found")
        return 200, {}, document("installation", id=INSTALLATION, permissions=self.permissions)

    def _create(self, request, installation):
        if refusal := self._refuse_app(request):
            return refusal
        assert int(installation) == INSTALLATION
        names, rights = request.json.get("repositories"), request.json.get("permissions")
        if not set(names or []) <= set(REPOSITORIES):
            return error(422, "There is at least one repository that is not accessible")
        if any(self.permissions.get(k) not in (v, "write") for k, v in (rights or {}).items()):
            return error(422, "The permissions requested are not granted to this installation.")
        token = f"ghs_{APP_ID}_" + ".".join(secrets.token_urlsafe(128) for _ in range(3))
        self.tokens[token] = request.json
        reply = {
            "token": token,
            "expires_at": rfc3339(self.now() + 3600),
            "permissions": rights or self.permissions,
            "repository_selection": "selected" if names else "all",
        }
        if names:
            reply["repositories"] = [document("repository", name=name) for name in names]
        return 201, {}, reply

    def _revoke(self, request):
        alive = self.tokens.pop(request.headers["Authorization"].removeprefix("Bearer "), None)
        return (204, {}, "") if alive else error(401, "Bad credentials")

    def _resource(self, request):
        alive = request.headers.get("Authorization", "").removeprefix("Bearer ") in self.tokens
        return (200, {}, {"path": request.path}) if alive else error(401, "Bad credentials")
