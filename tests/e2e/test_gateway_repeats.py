"""How often a request goes upstream: on connections that die, and with a token that is too new."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Forge, free_port, need, scratch, wait_for
from harness.github import APP_ID, GitHub, error
from harness.gitlab import GitLab
from harness.proxy import prepare, template
from harness.service import Service, call
from harness.vendor import pem, rsa_key

API = "https://api.test"
NGINX = """
daemon off; master_process off; pid {dir}/pid; error_log stderr; events {{}}
http {{
    log_format short '$connection $request_method $request_uri';
    access_log {dir}/access.log short;
    client_body_temp_path {dir}/t; proxy_temp_path {dir}/t; fastcgi_temp_path {dir}/t;
    uwsgi_temp_path {dir}/t; scgi_temp_path {dir}/t;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {cert}; ssl_certificate_key {key};
        keepalive_timeout 150ms;
        location / {{ return 200 ok; }}
    }}
}}
"""


@pytest.fixture(scope="module")
def gate(shared_broker):
    return prepare(shared_broker)


def results_of(task, count):
    return task.broker.wait_records("result", count, task=task.id)


def test_idle_closes_fail_no_request_and_repeat_none(make_broker, ca):
    folder, port, (cert, key) = scratch(), free_port(), ca.issue("api.test", "127.0.0.1")
    (folder / "nginx.conf").write_text(NGINX.format(dir=folder, port=port, cert=cert, key=key))
    command = [need("nginx"), "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]
    broker = prepare(make_broker(hosts={"api.test": port}))

    def send_slowly(method):
        task = broker.task("api")
        for number, pause in enumerate(pauses):
            body = None if method == "GET" else b"{}"
            assert task.request(method, f"{API}/{number}", body=body).text == "ok"
            time.sleep(pause)

    # Well after the close, more often than libcurl retries on one handle; then right at it.
    pauses = [0.3] * 8 + [0.140 + step / 2000 for step in range(24)]
    methods = ["GET", "POST", "PUT"]
    with Service(command, lambda: call(port, ca, "GET", "/ready")), ThreadPoolExecutor() as pool:
        list(pool.map(send_slowly, methods))
    lines = [line.split() for line in (folder / "access.log").read_text().splitlines()]
    seen = sorted((method, path) for _, method, path in lines if path != "/ready")
    assert seen == sorted((method, f"/{n}") for method in methods for n in range(len(pauses)))


def fill_pool(task, origin, count):
    together = threading.Barrier(count)
    origin.route("/together", lambda _: (together.wait(), (200, {}, "ok"))[1])
    with ThreadPoolExecutor(count) as pool:
        assert {r.text for r in pool.map(task.get, [f"{API}/together"] * count)} == {"ok"}
    results_of(task, count)
    origin.forget()


@pytest.mark.parametrize("body", [None, b"{}", bytes(1 << 20)], ids=["empty", "small", "large"])
@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_a_request_that_may_have_taken_effect_is_never_sent_again(gate, origin, method, body):
    task = gate.task("api")
    origin.route("/act", lambda _: None)
    fill_pool(task, origin, 8)
    reply = task.request(method, f"{API}/act", body=body)
    assert reply.status == 502 and "may have taken effect" in reply.json["hint"]
    assert [request.method for request in origin.requests] == [method]
    result = results_of(task, 9)[-1]
    assert result["error"] and "sends" not in result
    assert task.request(method, f"{API}/x", body=body).text == "ok"


@pytest.mark.parametrize("drops, status", [(1, 200), (9, 502)])
def test_a_read_that_a_kept_connection_lost_is_sent_once_more(gate, origin, drops, status):
    task = gate.task("api")
    origin.route("/read", lambda _: None if len(origin.requests) <= drops else (200, {}, "ok"))
    fill_pool(task, origin, 8)
    assert task.get(f"{API}/read").status == status
    assert (len(origin.requests), origin.connections) == (2, 1)
    assert results_of(task, 9)[-1]["sends"] == 2


def test_a_write_risks_no_connection_that_has_idled_for_longer_than_is_known_safe(gate, origin):
    task = gate.task("api")
    for pause, method, connections in [
        (0, "POST", 1),
        (0.3, "POST", 2),
        (3, "GET", 2),  # which shows that the server allows three seconds
        (0.3, "POST", 2),
    ]:
        time.sleep(pause)
        assert task.request(method, f"{API}/x").text == "ok"
        assert origin.connections == connections
    assert len(origin.requests) == 4


REPO = "https://api.github.com/repos/acme/app"


@pytest.fixture
def github(ca):
    with GitHub(ca) as server:
        yield server


@pytest.fixture
def minting(github, make_broker):
    broker = make_broker({"api.github.com": github})
    origin = "https://api.github.com"
    broker.add_secret("github", pem(rsa_key()), origin, kind="github-app", app_id=APP_ID)
    rule = {"http": ["GET", "POST"], "path": "/repos/acme/app/**"}
    mint = {"permissions": {"pull_requests": "write"}}
    broker.apply(template("pulls", rule, secret="github", origin=origin, mint=mint))
    return broker


@pytest.mark.parametrize(
    "method, status, headers, ridden_out",
    [
        ("GET", 401, {}, True),
        ("GET", 403, {}, True),
        ("GET", 404, {}, True),
        ("POST", 401, {}, True),
        ("POST", 403, {}, False),
        ("POST", 404, {}, False),
        ("GET", 403, {"X-RateLimit-Remaining": "0"}, False),
        ("GET", 500, {}, False),
    ],
)
def test_a_token_that_is_too_new_is_waited_for(
    minting, github, method, status, headers, ridden_out
):
    task, body = minting.task("pulls"), b'{"title": "t"}' if method == "POST" else b""
    for _ in range(2 if ridden_out else 1):
        github.once(method, error(status, "Not yet", headers), "/pulls")
    reply = task.request(method, f"{REPO}/pulls", body=body or None)
    assert reply.status == (200 if ridden_out else status)
    assert [seen.body for seen in github.seen(method, "/pulls")] == [body] * (
        3 if ridden_out else 1
    )
    (result,) = results_of(task, 1)
    assert (result["status"], result.get("sends")) == (reply.status, 3 if ridden_out else None)


def test_a_404_is_believed_once_the_token_has_worked(minting, github):
    task = minting.task("pulls")
    assert task.get(f"{REPO}/pulls").status == 200
    github.once("GET", error(404, "Not Found"), "/missing")
    assert task.get(f"{REPO}/missing").status == 404


def test_a_body_that_is_no_longer_held_is_not_sent_again(minting, github):
    github.once("POST", error(401, "Not yet"), "/pulls")
    reply = minting.task("pulls").request("POST", f"{REPO}/pulls", body=bytes(1 << 20))
    assert reply.status == 401 and len(github.seen("POST", "/pulls")) == 1


def test_the_wait_ends_with_the_lease_and_gives_the_upstreams_answer(minting, github):
    task = minting.task("pulls")
    github.route("/repos/acme/app/pulls", error(401, "Bad credentials"))
    reply = task.get(f"{REPO}/pulls", token=task.lease(ttl="3s")["token"])
    assert (reply.status, reply.error, reply.json["message"]) == (401, None, "Bad credentials")
    assert len(github.seen("GET", "/pulls")) <= 5  # of the 8 that a longer lease would allow


def test_a_revocation_ends_the_wait(minting, github):
    task = minting.task("pulls")
    lease = task.lease()
    github.route("/repos/acme/app/pulls", error(401, "Bad credentials"))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(task.get, f"{REPO}/pulls", token=lease["token"])
        wait_for(lambda: github.seen("GET", "/pulls"))
        minting.chit("lease", "revoke", lease["id"])
        assert isinstance(reply.exception(), ConnectionError)
    assert "revoked" in results_of(task, 1)[0]["error"]


def test_a_static_token_is_not_waited_for(gate, origin):
    origin.route("/no", (401, {}, "no"))
    assert gate.task("api").get(f"{API}/no").status == 401 and len(origin.requests) == 1


def test_git_clones_while_gitlab_has_yet_to_make_the_token_a_member(make_broker, ca, tmp_path):
    class Lagging(Forge):
        """Hides the repository from every other request, as replicas that differ would."""

        def serve(self, request):
            self.token = gitlab.live()[0]["token"]
            if len(self.requests) % 2:
                return super().serve(request)
            self.requests.append(request)
            return 404, {}, "The project you were looking for could not be found"

    with GitLab(ca) as gitlab, Lagging(ca) as forge:
        broker = make_broker({"gitlab.com": gitlab, forge.host: forge})
        api_url = "https://gitlab.com/api/v4"
        origins = forge.url, "https://gitlab.com"
        broker.add_secret("gitlab", gitlab.master, *origins, kind="gitlab", api_url=api_url)
        fetch = {"git": "fetch", "repo": "acme/team/app"}
        broker.apply(template("clone", fetch, secret="gitlab", origin=forge.url))
        task = broker.task("clone")
        task.exec("git", "clone", forge.create("acme/team/app"), tmp_path)
        assert (tmp_path / "README").read_text() == "hello\n"
        assert [result["sends"] for result in results_of(task, 3)] == [2, 2, 2]
        task.end()
