"""Unmodified clients inside `chit run`, with the built-in templates and their real host names."""

import json
import os
import shutil
import threading
from pathlib import Path

import pytest

from harness import Forge, git, need, scratch
from harness.registries import npm_package, wheel
from harness.sandbox import OTHER, need_node_module

CLIENTS = Path(__file__).parent / "clients"
HOSTS = (
    "registry.npmjs.org",
    "pypi.org",
    "files.pythonhosted.org",
    "api.anthropic.com",
    "api.openai.com",
)
KEYS = {"anthropic": "sk-ant-the-real-key-0123456789", "openai": "sk-the-real-key-9876543210"}


@pytest.fixture(scope="module")
def host(make_shared_broker, origin):
    broker = make_shared_broker(hosts=dict.fromkeys(HOSTS, origin))
    broker.apply(OTHER)
    return broker


def test_three_commands_and_no_file_from_install_to_the_first_push(make_broker, ca, tmp_path):
    with Forge(ca) as github:
        github.create("acme/api")
        git("clone", github.path("acme/api"), tmp_path)
        git("-C", tmp_path, "remote", "set-url", "origin", "git@github.com:acme/api.git")
        broker = make_broker(init=False)
        # Only the test's stand-in for github.com needs settings.
        broker.config = {
            "ca_file": str(ca.path),
            "connect_to": [f"github.com:443:127.0.0.1:{github.port}"],
        }
        job = "git switch -qc agent/$CHIT_TASK; git commit -qm x --allow-empty; git push -q"

        broker.init()
        broker.chit("secret", "add", "github", "--origin", "https://github.com", input=github.token)
        broker.run("github-push:repo=acme/api", job, cwd=tmp_path)

        task = broker.records("task.create")[0]["task"]
        assert set(github.refs("acme/api")) == {"refs/heads/main", f"refs/heads/agent/{task}"}


def test_curl(host):
    script = "curl -sS https://other.test/; curl -sS -d x https://other.test/"
    output = host.run("other", script).stdout
    assert output.startswith("ok") and json.loads(output[2:])["message"]


@pytest.mark.release_only
def test_python_with_strict_x509_and_requests(host, tmp_path):
    (tmp_path / "client.py").write_text(
        """
import ssl, urllib.request, requests
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen("https://other.test/", context=strict).read().decode())
print(requests.get("https://other.test/").text, requests.post("https://other.test/").status_code)
"""
    )
    assert host.run("other", "/usr/bin/python3 client.py", cwd=tmp_path).stdout == "ok\nok 403\n"


@pytest.mark.release_only
def test_pip(host, origin):
    path = "/packages/ab/cd/ef/demo-1.0-py3-none-any.whl"
    page = f'<!DOCTYPE html><a href="https://files.pythonhosted.org{path}">demo</a>'
    origin.route("/simple/demo/", (200, {"Content-Type": "text/html"}, page))
    origin.route(path, (200, {}, wheel("demo")))
    script = "python3 -m pip install -q --target . demo; python3 -m demo"
    assert host.run("pypi-read:package=demo", script).stdout == "installed\n"


def publish(origin, name, dependencies=()):
    """Puts version 1.0.0 of a package into the stand-in for the npm registry."""
    wanted = dict.fromkeys(dependencies, "1")
    for path, body in npm_package("https://registry.npmjs.org", name, dependencies=wanted).items():
        origin.route(path, (200, {}, body))


@pytest.mark.release_only
def test_npm_installs_a_scoped_package_and_200_more(host, origin, tmp_path):
    need("npm")
    leaves = [f"leaf-{number}" for number in range(200)]
    for leaf in leaves:
        publish(origin, leaf)
    publish(origin, "@acme/tree", leaves)
    done = host.run("npm-read", "npm install @acme/tree", cwd=tmp_path)
    assert {*leaves, "@acme"} <= set(os.listdir(tmp_path / "node_modules"))
    assert "402 uses, 0 refusals" in done.stderr


def node_job(script, *modules):
    """A directory with one of the clients, and the flags that mount the modules beside it."""
    need("node")
    work = scratch()
    shutil.copy(CLIENTS / script, work)
    folders = {need_node_module(module) for module in modules}
    return work, [f"--mount={folder}:{work}/node_modules" for folder in folders]


@pytest.mark.release_only
def test_node_fetch_and_https(host, origin):
    work, _ = node_job("node.cjs")
    fetched, local, refusal, got = host.run("other", "node node.cjs", cwd=work).stdout.splitlines()
    assert (fetched, local, got) == ("ok", "local", "ok") and "403" in refusal
    assert [request.path for request in origin.requests] == ["/fetch", "/https"]


def anthropic_events(pieces):
    def event(kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()

    usage = {"input_tokens": 1, "output_tokens": 2}
    yield event("message_start", message={"role": "assistant", "content": [], "usage": usage})
    yield event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for piece in pieces:
        yield event("content_block_delta", index=0, delta={"type": "text_delta", "text": piece})
    yield event("content_block_stop", index=0)
    yield event("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
    yield event("message_stop")


def openai_events(pieces):
    for piece in pieces:
        yield f"data: {json.dumps({'choices': [{'delta': {'content': piece}}]})}\n\n".encode()
    yield b"data: [DONE]\n\n"


@pytest.mark.release_only
def test_the_official_model_sdks_stream(host, origin):
    work, mounts = node_job("models.mjs", "@anthropic-ai/sdk", "openai")
    host.add_secret("anthropic", KEYS["anthropic"], "https://api.anthropic.com", header="x-api-key")
    host.add_secret("openai", KEYS["openai"], "https://api.openai.com")
    printed = threading.Semaphore(0)

    def pieces():
        """The second is sent only once the client has printed the first."""
        yield "hello"
        yield "there" if printed.acquire(timeout=60) else "the stream was held back"

    headers = {"Content-Type": "text/event-stream"}
    origin.route("/v1/messages", lambda _: (200, headers, anthropic_events(pieces())))
    origin.route("/v1/chat/completions", lambda _: (200, headers, openai_events(pieces())))
    grants = ("-g", "anthropic-api", "-g", "openai-api")
    with host.spawn("run", *grants, *mounts, "--", "node", "models.mjs", cwd=work) as agent:
        for _ in KEYS:
            assert agent.stdout.readline() == "hello\n", agent.communicate()
            printed.release()
            assert agent.stdout.readline() == "there\n"
        refusal = agent.stdout.readline()
        assert refusal.startswith("403") and "/v1/files" in refusal
        assert agent.wait() == 0
    anthropic, openai = (request.headers for request in origin.requests)
    assert anthropic.get_all("x-api-key") == [KEYS["anthropic"]]
    assert openai.get_all("Authorization") == [f"Bearer {KEYS['openai']}"]


@pytest.mark.release_only
@pytest.mark.parametrize("mode, version", [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_the_official_mcp_client(host, mode, version):
    work, mounts = node_job("mcp.mjs", "@modelcontextprotocol/client")
    seen = json.loads(host.run("other", f"node mcp.mjs {mode}", *mounts, cwd=work).stdout)
    assert seen["version"] == version
    assert seen["tools"] == ["list_grants", "request_token", "return_token", "explain_refusal"]
    assert "https://other.test" in seen["grants"] and "Gave back" in seen["returned"]
    assert (seen["before"], seen["after"]) == (200, 401) and "token_revoked" in seen["why"]
