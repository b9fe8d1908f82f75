"""Git LFS with the real git-lfs: against Gitea, and with objects on another host."""

import base64
import contextlib
import hashlib
import json
import os
import time

import pytest

from harness import git, need, wait_for
from harness.gitea import Gitea
from harness.proxy import SECRET, prepare, template

FETCH = {"git": "fetch", "repo": "acme/app"}
PUSH = {"git": "push", "repo": "acme/app", "refs": ["refs/heads/agent/**"]}
DATA = os.urandom(2 << 20)
OID = hashlib.sha256(DATA).hexdigest()
LFS_TYPE = {
    "Content-Type": "application/vnd.git-lfs+json",
    "Accept": "application/vnd.git-lfs+json",
}


def batch(task, repo_url, **body):
    body["objects"] = [{"oid": OID, "size": len(DATA)}]
    return task.request("POST", f"{repo_url}/info/lfs/objects/batch", json=body, headers=LFS_TYPE)


def commit_large_file(work, data):
    git("-C", work, "lfs", "install", "--local")
    git("-C", work, "config", "lfs.transfer.maxretries", "1")
    git("-C", work, "lfs", "track", "*.bin")
    (work / "large.bin").write_bytes(data)
    git("-C", work, "add", ".")
    git("-C", work, "commit", "-m", "Large")


@pytest.mark.release_only
def test_lfs_with_gitea(make_broker, ca, tmp_path):
    need("git-lfs")
    with Gitea(ca) as gitea:
        url, token = gitea.create("app"), gitea.new_token("lfs", "write:repository")
        broker = make_broker(hosts={gitea.host: gitea})
        broker.add_secret("api", token, gitea.url)
        broker.apply(
            template("read", FETCH, origin=gitea.url),
            template("write", FETCH, PUSH, origin=gitea.url),
        )
        writer, reader = broker.task("write"), broker.task("read")
        first, second = tmp_path / "first", tmp_path / "second"

        writer.exec("git", "clone", url, first)
        commit_large_file(first, DATA)
        writer.exec("git", "push", "origin", "HEAD:agent/large", cwd=first)

        reader.exec("git", "clone", "-b", "agent/large", url, second)
        git("-C", second, "lfs", "install", "--local")
        reader.exec("git", "lfs", "pull", cwd=second)
        assert (second / "large.bin").read_bytes() == DATA

        reply = batch(reader, url, operation="download")
        assert list(reply.json["objects"][0]["actions"]["download"]) == ["href"]
        basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        assert token not in reply.text and basic[:-2] not in reply.text

        commit_large_file(second, b"changed")
        said = reader.exec("git", "lfs", "push", "origin", "agent/large", cwd=second, check=False)
        assert said.returncode != 0 and "chit: " in said.stderr
        assert batch(reader, url, operation="upload").error == "out_of_scope"
        put = reader.request("PUT", f"{url}/info/lfs/objects/{OID}/1", body=b"x")
        assert put.error == "out_of_scope"


@pytest.fixture(scope="module")
def gate(shared_broker):
    return prepare(shared_broker, template("lfs", FETCH, PUSH, follow=["https://cdn.test"]))


def test_objects_on_another_host_get_only_their_own_headers(gate, origin, tmp_path):
    need("git-lfs")
    url, supplied = "https://api.test/acme/app.git", "RemoteAuth storage-0123456789"
    stored = f"https://cdn.test/{OID}?sig=a%2Fb"

    def answer(request):
        names = ["upload", "verify"] if request.json["operation"] == "upload" else ["download"]
        actions = {name: {"href": stored, "header": {"Authorization": supplied}} for name in names}
        return 200, LFS_TYPE, {"objects": [{"oid": OID, "size": len(DATA), "actions": actions}]}

    origin.route("/acme/app.git/info/lfs/objects/batch", answer)
    origin.route(f"/{OID}", lambda seen: (200, {"X-Echo": seen.headers["Authorization"]}, DATA))
    task = gate.task("lfs")
    git("init", tmp_path)
    git("-C", tmp_path, "remote", "add", "origin", url)
    commit_large_file(tmp_path, DATA)
    task.exec("git", "lfs", "push", "--object-id", "origin", OID, cwd=tmp_path)
    assert "RemoteAuth" not in batch(task, url, operation="download").text
    download = task.get(stored)
    assert download.body == DATA and "storage-" not in download.headers["X-Echo"]

    seen = [request for request in origin.requests if request.host == "cdn.test"]
    assert [request.method for request in seen] == ["PUT", "POST", "GET"] and seen[0].body == DATA
    assert all(request.headers["Authorization"] == supplied for request in seen)
    assert not any(SECRET in str(request.headers) for request in seen)


@pytest.mark.parametrize("delay", ["crowded out", pytest.param(310, marks=pytest.mark.long)])
def test_a_long_upload_is_verified_and_not_repeated(gate, origin, tmp_path, delay):
    """A URL is forgotten after five minutes, or sooner if 2,048 others are named meanwhile."""
    need("git-lfs")
    url, task = "https://api.test/acme/app.git", gate.task("lfs")

    def answer(request):
        if request.json["operation"] == "download":
            hrefs = (f"https://cdn.test/{number}" for number in range(2048))
            return (
                200,
                LFS_TYPE,
                {"objects": [{"actions": {"download": {"href": h}}} for h in hrefs]},
            )
        actions = {
            name: {
                "href": f"https://cdn.test/{name}",
                "header": {"X-Key": name},
                "expires_in": 3600,
            }
            for name in ("upload", "verify")
        }
        return 200, LFS_TYPE, {"objects": [{"oid": OID, "size": len(DATA), "actions": actions}]}

    def take_long(_):
        if delay == "crowded out":
            batch(task, url, operation="download")
        else:
            time.sleep(delay)
        return 200, {}, ""

    origin.route("/acme/app.git/info/lfs/objects/batch", answer)
    origin.route("/upload", take_long)
    git("init", tmp_path)
    git("-C", tmp_path, "remote", "add", "origin", url)
    git("-C", tmp_path, "config", "lfs.activitytimeout", "0")
    commit_large_file(tmp_path, DATA)
    task.exec("git", "lfs", "push", "--object-id", "origin", OID, cwd=tmp_path, timeout=900)
    seen = [(r.path, r.headers["X-Key"]) for r in origin.requests if r.host == "cdn.test"]
    assert seen == [("/upload", "upload"), ("/verify", "verify")]
    (told,) = batch(task, url, operation="upload").json["objects"]
    assert [action["expires_in"] for action in told["actions"].values()] == [300, 3600]


def test_a_batch_that_cannot_be_read_does_not_pass(gate, origin):
    task, url = gate.task("lfs"), "https://api.test/acme/app.git"
    assert batch(task, url, operation="download", Operation="upload").error == "malformed"
    assert batch(task, url, operation="erase").error == "malformed"
    assert origin.requests == []
    for body in ['{"header": ', '{"a": "%s"}' % ("a" * (5 << 20))]:
        origin.route("/acme/app.git/info/lfs/objects/batch", (200, LFS_TYPE, body))
        assert batch(task, url, operation="download").error == "upstream_failed"


def test_unread_batch_replies_are_bounded_together(gate, origin):
    path, request = "/acme/app.git/info/lfs/objects/batch", {"operation": "download", "objects": []}
    origin.route(path, (200, LFS_TYPE, {"objects": [], "message": "x" * 3_500_000}))
    task, statuses = gate.task("lfs"), []
    with contextlib.ExitStack() as stack:
        for _ in range(5):
            connection = stack.enter_context(task.connect("api.test"))
            connection.request("POST", path, json.dumps(request), LFS_TYPE)
            statuses.append(stack.enter_context(connection.getresponse()).status)
    assert statuses == [200] * 4 + [429]
    wait_for(lambda: batch(task, "https://api.test/acme/app.git", **request).status == 200)
