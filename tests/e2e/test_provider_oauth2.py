"""The `oauth2` kind against npm's oidc-provider, and against replies that other servers give."""

import base64
import json
import time
import urllib.parse
from datetime import datetime

import pytest
from harness import Origin, free_port, need, wait_for
from harness.sandbox import need_node_module
from harness.service import Service, call

CLIENT_SECRET = "s3cret with: +&=% in it"
SERVER = """
import Provider from 'oidc-provider';
const [port, client_secret] = process.argv.slice(1);
const on = { enabled: true };
new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: 'chit:broker', client_secret, scope: 'read write',
              grant_types: ['client_credentials'], redirect_uris: [], response_types: [] }],
  scopes: ['read', 'write', 'admin'],
  features: { clientCredentials: on, introspection: on, revocation: on,
              devInteractions: { enabled: false } },
  ttl: { ClientCredentials: 600 },
}).listen(port, '127.0.0.1');
"""
BASE = {"secret": "idp", "origin": "https://api.test", "allow": [{"http": "GET", "path": "/**"}]}
DIRECT = {"delivery": "direct", "unenforced": ["ttl", "paths"]}


def template(*scopes, **members):
    return {**BASE, "name": "api", "mint": {"scopes": scopes}, **members}


def seconds_until(text):
    return datetime.fromisoformat(text).timestamp() - time.time()


class Identity(Service):
    def __init__(self):
        self.port = free_port()
        super().__init__(
            [need("node"), "--input-type=module", "--eval", SERVER, self.port, CLIENT_SECRET],
            lambda: call(self.port, None, "GET", "/.well-known/openid-configuration"),
            cwd=need_node_module("oidc-provider").parent,
        )

    def introspect(self, token):
        form = {"token": token, "client_id": "chit:broker", "client_secret": CLIENT_SECRET}
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        body = urllib.parse.urlencode(form)
        return call(self.port, None, "POST", "/token/introspection", None, body, headers).json


@pytest.fixture(scope="module")
def identity():
    with Identity() as server:
        yield server


def add_secret(broker, url, value=CLIENT_SECRET, **settings):
    settings = {"client_id": "chit:broker", "token_url": f"{url}/token", **settings}
    broker.add_secret("idp", value + "\n", "https://api.test", kind="oauth2", **settings)


@pytest.fixture
def real(broker, identity):
    url = f"http://127.0.0.1:{identity.port}"
    add_secret(broker, url, revoke_url=f"{url}/token/revocation")
    return broker


@pytest.fixture
def server(ca):
    with Origin(ca) as server:
        yield server


@pytest.fixture
def scripted(make_broker, server):
    return make_broker({"login.test": server})


def test_by_proxy_the_api_gets_a_narrow_token_that_dies_with_the_task(real, identity, origin):
    real.apply(template("read"))
    task = real.task("api")

    assert task.get("https://api.test/").status == 200

    token = origin.requests[0].headers["Authorization"].removeprefix("Bearer ")
    assert identity.introspect(token)["scope"] == "read"
    assert task.end()["usable"] == [] and identity.introspect(token) == {"active": False}


def test_a_direct_token_is_revoked_when_its_lease_expires(real, identity):
    real.apply(template("read", "write", **DIRECT))
    task = real.task("api")
    long, short = task.lease(), task.lease(ttl="1s")

    real.wait_records("credential.revoke", lease=short["id"])

    assert identity.introspect(short["token"]) == {"active": False}
    assert identity.introspect(long["token"])["scope"] == "read write"
    assert 400 < seconds_until(long["usable_until"]) <= 600


def test_a_scope_that_is_refused_or_dropped_is_named(real):
    for scope, cause in [("admin", "invalid_scope"), ("raed", "did not grant the scope raed")]:
        real.apply(template("read", scope))
        reply = real.task("api").get("https://api.test/")
        assert reply.status == 502 and cause in reply.json["message"]


def test_secret_test_in_both_ways_of_signing_in(real):
    assert "and revoked it" in real.chit("secret", "test", "idp").stdout
    real.chit("secret", "rotate", "idp", "--set=auth=post", input=CLIENT_SECRET)
    assert "and revoked it" in real.chit("secret", "test", "idp").stdout
    real.chit("secret", "rotate", "idp", input="wrong")
    assert "invalid_client" in real.chit("secret", "test", "idp", check=1).stderr


def test_the_entra_recipe(scripted, server):
    scope = "https://graph.microsoft.com/.default"
    reply = {"token_type": "Bearer", "expires_in": "3599", "access_token": "entra-token"}
    server.route("/tenant/oauth2/v2.0/token", (200, {}, reply))
    add_secret(scripted, "https://login.test/tenant/oauth2/v2.0", auth="post")
    scripted.apply(template(scope, **DIRECT))
    task = scripted.task("api")

    assert task.lease()["token"] == "entra-token"

    assert server.requests[0].form == {
        "grant_type": "client_credentials",
        "scope": scope,
        "client_id": "chit:broker",
        "client_secret": CLIENT_SECRET,
    }
    [usable] = task.end()["usable"]
    assert usable["state"] == "unrevocable" and 3400 < seconds_until(usable["usable_until"]) < 3600


def test_a_jwt_counts_as_usable_until_it_expires_even_if_revoked(scripted, server):
    claims = json.dumps({"exp": int(time.time()) + 600}).encode()
    jwt = f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"
    server.route("/token", (200, {}, {"access_token": jwt}))
    server.route("/revoke", (200, {}, ""))
    add_secret(scripted, "https://login.test", revoke_url="https://login.test/revoke")

    scripted.apply(template("read", delivery="direct", unenforced=["paths"]))
    problem = scripted.task("api").api("POST", "/v1/leases", {})
    assert problem.status == 502 and '"ttl"' in problem.json["hint"]

    scripted.apply(template("read", **DIRECT))
    task = scripted.task("api")
    task.lease()
    [usable] = task.end()["usable"]
    assert 400 < seconds_until(usable["usable_until"]) <= 600
    assert [r.form["token"] for r in server.requests if r.path == "/revoke"] == [jwt] * 2
    for flags in ([], ["--grants"]):
        row = scripted.json("audit", "history", *flags, "--task", task.id)
        assert row["usable_until"] == usable["usable_until"]


def test_replies_that_must_not_be_handed_out(scripted, server):
    add_secret(scripted, "https://login.test", revoke_url="https://login.test/revoke")
    scripted.apply(template("read", **DIRECT))
    task = scripted.task("api")
    for reply, cause in [
        (
            {"access_token": "broad", "scope": "read admin"},
            "the scope admin; the token was revoked",
        ),
        ({"error": "bad_client", "error_description": CLIENT_SECRET}, "bad_client: [redacted]"),
        ({"access_token": "two\r\nX-Lines: 1"}, "no valid access_token"),
        ("<html>Sign in</html>", "no valid access_token"),
        ("x" * (5 << 20), "longer than"),
    ]:
        server.route("/token", (200, {}, reply))
        problem = task.api("POST", "/v1/leases", {})
        assert problem.status == 502 and cause in problem.json["detail"]
    assert [r.form["token"] for r in server.requests if r.path == "/revoke"] == ["broad"]


@pytest.fixture
def short_lived(scripted, server):
    def issue(request):
        request.time = time.time()
        return 200, {}, {"access_token": str(server.requests.index(request)), "expires_in": 2}

    server.route("/token", issue)
    add_secret(scripted, "https://login.test")
    return scripted


def test_a_token_that_dies_before_its_lease_is_replaced(short_lived, origin):
    short_lived.apply(template("read"))
    task = short_lived.task("api")
    token = task.lease()["token"]

    def sent():
        assert task.get("https://api.test/", token=token).status == 200
        return origin.requests[-1].headers["Authorization"]

    first = sent()
    wait_for(lambda: sent() != first, "a second token")
    assert len(task.records("issue")) == 1


def test_a_helper_never_gets_a_token_that_is_about_to_expire(short_lived, server):
    short_lived.apply(template("read", **DIRECT))
    task, last = short_lived.task("api"), {}

    def ask():
        asked_at = time.time()
        lease = task.api("POST", "/v1/credentials", {"grant": "api"}).json
        last[lease["token"]] = datetime.fromisoformat(lease["usable_until"]).timestamp() - asked_at
        assert lease["expires_at"] <= lease["usable_until"], "tools cache it until expires_at"
        return len(last) > 1

    wait_for(ask, "a second token")
    assert min(last.values()) > 0.3, json.dumps(last)
