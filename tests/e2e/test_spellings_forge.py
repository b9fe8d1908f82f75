"""Rules and the log know a repository by every name under which a real Gitea serves it."""

import base64
import json

import pytest

from harness import git, scratch
from harness.approver import refused_approval
from harness.gitea import Gitea
from harness.service import call

pytestmark = pytest.mark.release_only

REPOS = "/api/v1/repos/acme"
EVERYTHING = [{"http": "*", "path": "/**"}, {"git": "fetch", "repo": "acme/*"}]
BASE = {"secret": "gitea", "origin": Gitea.url}
CLOSED = [
    {"http": "*", "path": f"{REPOS}/risky/**"},
    {"http": "*", "path": "/acme/risky/**"},
    {"http": "*", "path": f"{REPOS}/open/issues/1/**"},
    {"git": "fetch", "repo": "acme/risky"},
]
PUSH = {"git": "push", "repo": "acme/open", "refs": ["refs/heads/**"]}
TEMPLATES = [
    {**BASE, "name": "open", "allow": EVERYTHING},
    {**BASE, "name": "fenced", "allow": EVERYTHING, "deny": CLOSED},
    {**BASE, "name": "asking", "allow": EVERYTHING + [{**r, "approval": "use"} for r in CLOSED]},
    {**BASE, "name": "push", "allow": [PUSH], "deny": [{**PUSH, "refs": ["refs/heads/master"]}]},
]
REPO_ALIASES = [
    f"{REPOS}/r%C4%B0sky/raw/README.md",  # a capital I with a dot
    f"{REPOS}/ris%E2%84%AAy/raw/README.md",  # the Kelvin sign
    "/acme/risky.git/raw/branch/main/README.md",
    "/acme/risky.rss/raw/branch/main/README.md",
    "/acme/risky.atom.git/raw/branch/main/README.md",
]
ALIASES = [*REPO_ALIASES, f"{REPOS}/open/issues/01", f"{REPOS}/open/issues/+1"]


@pytest.fixture(scope="module")
def gitea(ca):
    with Gitea(ca) as server:
        server.create("risky")
        server.create("open")
        server.api("POST", "/repos/acme/open/issues", {"title": "risky"})
        server.token = server.new_token("master", "write:repository", "write:issue")
        yield server


@pytest.fixture(scope="module")
def broker(make_shared_broker, gitea):
    broker = make_shared_broker({gitea.host: gitea})
    broker.add_secret("gitea", gitea.token, gitea.url)
    broker.apply(*TEMPLATES)
    return broker


@pytest.mark.parametrize("path", ALIASES)
def test_a_name_that_gitea_serves_is_denied_and_asked_for(broker, gitea, path):
    served = broker.task("open").get(gitea.url + path)
    assert served.status == 200 and "risky" in served.text
    assert "refused by deny" in broker.task("fenced").get(gitea.url + path).text
    task = broker.task("asking")
    refused_approval(broker, lambda: task.get(gitea.url + path))


def test_no_such_name_writes(broker, gitea):
    url, content = f"{gitea.url}{REPOS}/r%C4%B0sky/contents/new", base64.b64encode(b"x").decode()
    assert broker.task("fenced").request("POST", url, json={"content": content}).status == 403
    assert gitea.request("GET", "/repos/acme/risky/contents/new").status == 404
    assert broker.task("fenced").get(f"{gitea.url}{REPOS}/%C3%B6pen").error is None


@pytest.mark.parametrize("name", ["r%C4%B0sky", "ris%E2%84%AAy.git"])
def test_git_takes_no_such_name(broker, gitea, ca, name):
    path = f"/acme/{name}/info/refs?service=git-upload-pack"
    headers = {"Authorization": f"Bearer {gitea.token}"}
    assert call(gitea.port, ca, "GET", path, headers=headers).status in (200, 401)
    for grant in ["fenced", "asking"]:
        assert "plainly" in broker.task(grant).get(gitea.url + path).text


def test_a_ref_is_denied_as_a_file_system_without_case_would_read_it(broker, gitea):
    work, task = scratch(), broker.task("push")
    git("init", "-q", work)
    git("-C", work, "commit", "-qm", "work", "--allow-empty")
    push = ["git", "-C", work, "push", f"{gitea.url}/acme/open.git"]
    assert "refused by deny" in task.exec(*push, "HEAD:refs/heads/maſter", check=1).stderr
    task.exec(*push, "HEAD:refs/heads/größe")
    assert gitea.branches("open") == {"main", "größe"}


def test_the_log_finds_each_name(broker, gitea):
    task = broker.task("open")
    for path in [*REPO_ALIASES, f"{REPOS}/open"]:
        assert task.get(gitea.url + path).status == 200
    flags = ["--task", task.id, "--event", "use", "--repo", "acme/risky", "--json"]
    found = map(json.loads, broker.chit("audit", "log", *flags).stdout.splitlines())
    assert [record["action"]["path"] for record in found] == REPO_ALIASES
