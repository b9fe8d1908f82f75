"""Real git through the gateway."""

import base64
import gzip
import hashlib
import os

import pytest

from harness import git

PUSH_BRANCH = {
    "name": "push-branch",
    "secret": "forge",
    "origin": "https://forge.test",
    "params": {"repo": {"match": "acme/*"}},
    "allow": [
        {"git": "fetch", "repo": "${repo}"},
        {"git": "push", "repo": "${repo}", "refs": ["refs/heads/agent/**"]},
    ],
}
ANY_HTTP = {
    "name": "any-http",
    "secret": "forge",
    "origin": "https://forge.test",
    "allow": [{"http": ["GET", "POST"], "path": "/**"}],
}
RECEIVE_PACK = "https://forge.test/acme/app.git/git-receive-pack"
ZERO, ONE = "0" * 40, "1" * 40


@pytest.fixture(scope="module")
def gate(shared_broker, forge):
    shared_broker.add_secret("forge", forge.token, forge.url)
    shared_broker.apply(PUSH_BRANCH, ANY_HTTP)
    return shared_broker


@pytest.fixture
def task(gate):
    return gate.task("push-branch:repo=acme/app")


def clone(task, url, folder, *flags):
    task.exec("git", *flags, "clone", url, folder / "app")
    return folder / "app"


def commit(work, name="file", data=b"more\n"):
    (work / name).write_bytes(data)
    git("-C", work, "add", name)
    git("-C", work, "commit", "-m", name)
    return git("-C", work, "rev-parse", "HEAD")


def packet(text):
    return b"%04x%b" % (len(text) + 4, text.encode())


@pytest.mark.parametrize("version, object_format", [(0, "sha1"), (2, "sha1"), (2, "sha256")])
def test_clone_fetch_and_push(task, forge, tmp_path, version, object_format):
    url = forge.create("acme/app", object_format)
    flags = ["-c", f"protocol.version={version}"]
    work = clone(task, url, tmp_path, *flags)
    assert (work / "README").read_text() == "hello\n"
    assert ("Git-Protocol" in forge.requests[0].headers) == (version == 2)

    head = commit(work)
    task.exec("git", *flags, "push", "origin", "HEAD:agent/fix", cwd=work)
    assert forge.refs("acme/app")["refs/heads/agent/fix"] == head
    pushed = [use["action"]["refs"] for use in task.records("use") if "refs" in use["action"]]
    assert pushed == [[{"ref": "refs/heads/agent/fix", "old": "0" * len(head), "new": head}]]

    bare = forge.path("acme/app")
    news = git("-C", bare, "commit-tree", "-p", "main", "-m", "News", "main^{tree}")
    git("-C", bare, "update-ref", "refs/heads/main", news)
    task.exec("git", *flags, "fetch", cwd=work)
    assert git("-C", work, "rev-parse", "origin/main") == news

    refused = task.exec("git", *flags, "push", "-f", "origin", "HEAD:main", cwd=work, check=1)
    assert "[remote rejected] HEAD -> main (chit: " in refused.stderr
    assert forge.refs("acme/app")["refs/heads/main"] == news


def test_large_push_from_a_shallow_clone(task, forge, tmp_path):
    task.exec("git", "clone", "--depth=1", forge.create("acme/app"), tmp_path / "app")
    work = tmp_path / "app"
    head = commit(work, "big", os.urandom(3 << 20))

    refused = task.exec("git", "push", "origin", "HEAD:main", cwd=work, check=1)
    assert "[remote rejected] HEAD -> main (chit: " in refused.stderr
    assert max(request.size for request in forge.requests) < 4096

    task.exec("git", "push", "origin", "HEAD:agent/big", cwd=work)
    assert forge.refs("acme/app")["refs/heads/agent/big"] == head
    probe, pack = forge.requests[-2:]
    assert probe.body == b"0000"
    assert pack.headers["Transfer-Encoding"] == "chunked" and pack.size > 3 << 20


def test_forbidden_pushes_change_nothing(task, forge, tmp_path):
    work = clone(task, forge.create("acme/app"), tmp_path)
    task.exec("git", "push", "origin", "HEAD:agent/old", cwd=work)
    commit(work)
    git("-C", work, "tag", "v1")
    git("-C", work, "notes", "add", "-m", "note")
    before = forge.refs("acme/app")

    for refspecs, ref in [
        (["HEAD:main"], "refs/heads/main"),
        (["v1"], "refs/tags/v1"),
        (["refs/notes/commits"], "refs/notes/commits"),
        ([":agent/old"], "refs/heads/agent/old"),
        (["HEAD:agent/new", "HEAD:main"], "refs/heads/main"),
    ]:
        forge.forget()
        said = task.exec("git", "push", "origin", *refspecs, cwd=work, check=1).stderr
        rejected = [line for line in said.splitlines() if "[remote rejected]" in line]
        assert len(rejected) == len(refspecs), said
        assert all("(chit: " in line and ref in line for line in rejected), said
        assert "remote: hint: " in said
        assert [request.method for request in forge.requests] == ["GET"]
        assert forge.refs("acme/app") == before
        assert ref in [part["ref"] for part in task.records("deny")[-1]["action"]["refs"]]


def test_a_rule_opens_the_push_options_that_it_lists(gate, forge, tmp_path):
    fetch, push = PUSH_BRANCH["allow"]
    allow = [fetch, {**push, "options": ["ci.skip", "topic=*"]}]
    deny = [{"git": "push", "repo": "${repo}", "options": "topic=release"}]
    gate.apply({**PUSH_BRANCH, "name": "options", "allow": allow, "deny": deny})
    task, url = gate.task("options:repo=acme/app"), forge.create("acme/app")
    git("-C", forge.path("acme/app"), "config", "receive.advertisePushOptions", "true")
    hook = forge.path("acme/app") / "hooks" / "pre-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text('#!/bin/sh\necho "got $GIT_PUSH_OPTION_0, $GIT_PUSH_OPTION_1"\n')
    hook.chmod(0o755)
    work = clone(task, url, tmp_path)

    def push_with(*options, check):
        flags = [f"--push-option={option}" for option in options]
        return task.exec("git", "push", *flags, "origin", "HEAD:agent/x", cwd=work, check=check)

    for option, why in [
        ("repo.private=false", "-o repo.private=false is not allowed"),
        ("topic=RELEASE", "refused by deny[0]"),
        ("topic= release", "not a plain NAME"),
    ]:
        assert why in push_with("ci.skip", option, check=1).stderr
    assert "got ci.skip, topic=a b/c" in push_with("ci.skip", "topic=a b/c", check=0).stderr
    assert task.records("use")[-1]["action"]["options"] == ["ci.skip", "topic=a b/c"]
    assert "with options ci.skip,topic=a b/c" in gate.chit("audit", "log", "--task", task.id).stdout
    assert gate.json("template", "suggest", "options")["template"]["allow"][1]["options"]


def test_push_options_are_refused(task, forge, tmp_path):
    url = forge.create("acme/app")
    git("-C", forge.path("acme/app"), "config", "receive.advertisePushOptions", "true")
    work = clone(task, url, tmp_path)
    push = ["git", "push", "-o", "repo.private=false", "origin", "HEAD:agent/x"]
    assert "(chit: push options are refused" in task.exec(*push, cwd=work, check=1).stderr

    # receive-pack takes a capability with any value for the capability itself.
    head = forge.refs("acme/app")["refs/heads/main"]
    command = packet(f"{ZERO} {head} refs/heads/agent/x\0report-status push-options=1")
    pack = b"PACK\0\0\0\2\0\0\0\0"
    body = command + b"0000" + packet("repo.private=false") + b"0000"
    body += pack + hashlib.sha1(pack).digest()
    headers = {"Content-Type": "application/x-git-receive-pack-request"}
    reply = task.request("POST", RECEIVE_PACK, body=body, headers=headers)
    assert "push options are refused" in reply.text
    assert list(forge.refs("acme/app")) == ["refs/heads/main"]


@pytest.mark.parametrize(
    "url, named",
    [
        ("https://forge.test/acme/other.git", "acme/other"),
        ("https://other.test/acme/app.git", "https://other.test"),
    ],
)
def test_another_repository_or_host_is_refused_unseen(task, forge, origin, url, named):
    forge.create("acme/other")
    said = task.exec("git", "ls-remote", url, check=128).stderr
    assert any("remote: chit: " in line and named in line for line in said.splitlines()), said
    assert "remote: hint: " in said
    assert forge.connections == origin.connections == 0
    assert [deny["code"] for deny in task.records("deny")] == ["out_of_scope"]


def test_a_fetch_that_is_refused_midway_is_explained(gate, forge):
    gate.apply({**PUSH_BRANCH, "name": "one-use", "max_uses": 1})
    task = gate.task("one-use:repo=acme/app")
    said = task.exec("git", "ls-remote", forge.create("acme/app"), check=128).stderr
    assert "remote error: chit: " in said


def test_no_http_rule_opens_git(gate, forge):
    forge.create("acme/app")
    task = gate.task("any-http")
    for method, path in [
        ("GET", "info/refs?service=git-upload-pack"),
        ("GET", "info/refs"),
        ("GET", "info/%72efs?service=git-upload-pack"),
        ("GET", "HEAD"),
        ("GET", "objects/info/packs"),
        ("GET", "info/lfs/objects/abc"),
        ("POST", "git-upload-pack"),
        ("POST", "git-upload-archive"),
        ("POST", "git-receive-pack"),
        ("POST", "git-receive-pack/"),
        ("POST", "GIT-RECEIVE-PACK"),
    ]:
        reply = task.request(method, f"https://forge.test/acme/app.git/{path}", body=b"0000")
        assert reply.error in ("out_of_scope", "unsupported"), path
    assert forge.requests == []


@pytest.fixture(scope="module")
def mirroring(gate, forge):
    every_ref = {"git": "push", "repo": "acme/mirror", "refs": ["refs/**"]}
    one_tag = {**every_ref, "refs": ["refs/tags/v999"]}
    base = {"secret": "forge", "origin": forge.url, "allow": [every_ref]}
    gate.apply({**base, "name": "all"}, {**base, "name": "but-one", "deny": [one_tag]})
    return gate


@pytest.mark.release_only
def test_git_pushes_more_than_a_thousand_tags(mirroring, forge, tmp_path):
    url, tags = forge.create("acme/mirror"), 1001
    git("clone", "--mirror", forge.path("acme/mirror"), tmp_path)
    lines = "".join(f"create refs/tags/v{number} HEAD\n" for number in range(tags))
    git("-C", tmp_path, "update-ref", "--stdin", input=lines)
    git("-C", tmp_path, "pack-refs", "--all")
    push = "git", "-C", tmp_path, "push", "--mirror", url

    said = mirroring.task("but-one").exec(*push, check=1).stderr
    assert "chit: push refs/tags/v999 to acme/mirror is refused by deny[0]" in said
    assert said.count("[remote rejected]") == tags and len(forge.refs("acme/mirror")) == 1
    mirroring.task("all").exec(*push)
    assert " and 1 more (see --json)" in mirroring.chit("audit", "log", "--last").stdout
    assert len(forge.refs("acme/mirror")) == 1 + tags


@pytest.mark.release_only
def test_a_push_of_a_hundred_thousand_refs_is_judged_and_recorded_whole(make_broker, forge):
    """Written by hand, since git's own time grows with the square of the refs. The forge's hook
    counts them and declines, since storing them would take minutes too."""
    broker = make_broker()
    broker.add_secret("forge", forge.token, forge.url)
    broker.apply(PUSH_BRANCH)
    url, task = forge.create("acme/app"), broker.task("push-branch:repo=acme/app", rate=1000)
    hook = forge.path("acme/app") / "hooks/pre-receive"
    hook.parent.mkdir()
    hook.write_text("#!/bin/sh\necho got $(wc -l) refs; exit 1\n")
    hook.chmod(0o755)
    head = forge.refs("acme/app")["refs/heads/main"]
    names = [f"refs/heads/agent/{number}" for number in range(100_000)]

    def push(refs):
        lines = [f"{ZERO} {head} {ref}" for ref in refs]
        lines[0] += "\0report-status side-band-64k"
        no_objects = b"PACK\0\0\0\2\0\0\0\0"
        body = (
            b"".join(map(packet, lines)) + b"0000" + no_objects + hashlib.sha1(no_objects).digest()
        )
        kind = {"Content-Type": "application/x-git-receive-pack-request"}
        return task.request("POST", f"{url}/git-receive-pack", body=body, headers=kind).text

    assert "push refs/heads/main to acme/app is not" in push([*names[1:], "refs/heads/main"])
    assert forge.requests == []
    assert "got 100000 refs" in push(names)
    assert [ref["ref"] for ref in task.records("use")[0]["action"]["refs"]] == names
    export = broker.dir / "export.jsonl"
    export.write_text(broker.chit("audit", "export").stdout)
    broker.chit("audit", "verify", export)
    broker.verify_at_close = False  # Python would take a minute to check the records' shape


def test_pushes_that_git_would_not_send(task, forge):
    allowed = packet(f"{ZERO} {ONE} refs/heads/agent/x\0 agent=test\n")
    main = packet(f"{ZERO} {ONE} refs/heads/main\n")
    many = allowed + packet(f"{ZERO} {ONE} refs/heads/agent/y") * 100_000
    for body, headers, code in [
        (allowed + packet(f"shallow {ONE}") + main + b"0000", {}, "out_of_scope"),
        (gzip.compress(main + b"0000"), {"Content-Encoding": "gzip"}, "unsupported"),
        (packet("push-cert\0 report-status\n") + main + b"0000", {}, "unsupported"),
        (b"0000" + main + b"0000", {}, "unsupported"),
        (allowed + b"0001" + main + b"0000", {}, "malformed"),
        (allowed, {}, "malformed"),
        (many + b"0000", {}, "too_large"),
        (packet(f"shallow {ONE}") * 330_000, {}, "too_large"),
    ]:
        assert task.request("POST", RECEIVE_PACK, body=body, headers=headers).error == code
        assert task.records("deny")[-1]["code"] == code
    assert forge.requests == []


def test_an_echo_of_the_basic_credential_is_masked(task, forge):
    def echo(request):
        return 500, {}, f"{request.headers['Authorization']} is {forge.token}"

    forge.route("/acme/app/info/refs", echo)
    reply = task.get("https://forge.test/acme/app/info/refs?service=git-upload-pack")
    basic = base64.b64encode(f"x-access-token:{forge.token}".encode()).decode()
    assert forge.requests[0].headers["Authorization"] == f"Basic {basic}"
    assert reply.text.replace("=", "*") == f"Basic {'*' * len(basic)} is {'*' * len(forge.token)}"
