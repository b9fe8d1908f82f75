"""`--hide` and `--show`, and the warning of likely secrets."""

import json
import os
import re
import subprocess

import pytest

from harness import contracts, git, need, run
from harness.files import tree
from harness.sandbox import USERS, converse

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nprivate\n"


@pytest.fixture(scope="module", params=USERS)
def host(request, make_shared_broker):
    return make_shared_broker(uid=request.param)


def hide(*paths):
    return [f"--hide={path}" for path in paths]


def warned(done):
    line = re.search(r"can read likely secrets: (.*)", done.stderr)
    return set(re.findall(r"(?:^|, )(.+?) \(", line[1])) if line else set()


@pytest.mark.parametrize("mode", [[], ["--overlay"]], ids=["plain", "overlay"])
def test_hidden_paths_are_empty_at_every_place_and_the_hosts_stay(host, mode):
    if mode and "--overlay" not in run(need("bwrap"), "--help").stdout:
        pytest.skip("--overlay needs a newer bubblewrap")
    files = {"a/file": "private", "dir/one": "private", "dir/sub/two": "private", "open": "open"}
    work = tree(host, files)
    mounts = ["-m", f"{work}:/again", "-m", "dir/sub:/part", "-m", "a/file:/single"]
    script = """
        cat a/file /again/a/file /single open; ls -A dir; ls -A /again/dir; ls -A /part
        echo changed > a/file
        for attempt in 'rm a/file' 'mv a/file b' 'chmod 755 dir' 'touch dir/new' 'cat dir/one'
        do if $attempt 2>/dev/null; then echo "$attempt"; fi; done
        mv a b 2>/dev/null && cat b/file || true
    """
    assert host.run([], script, *mode, *mounts, *hide("a/file", "dir"), cwd=work).stdout == "open"
    assert {name: (work / name).read_text() for name in files} == files


def test_git_never_commits_a_cover(host):
    work = tree(host, {"keys/one": "private", "tracked": "private", "code": "old"})
    for command in (["init"], ["add", "-A"], ["commit", "-m", "First"]):
        git("-C", work, *command, uid=host.uid)
    host.run([], "echo new > code; git add -A; git commit -qam Second", "--hide=keys", cwd=work)
    assert git("-C", work, "diff", "--name-only", "@^", uid=host.uid) == "code"

    run("sh", "-c", "echo private > untracked", cwd=work, uid=host.uid)
    script = "git commit -qam Third || true; git add -A || true; git commit -qm Fourth || true"
    for names in (["untracked"], ["tracked", "untracked"]):
        host.run([], script, *hide(*names), cwd=work)
        assert git("-C", work, "status", "--porcelain", uid=host.uid) == "?? untracked"
    assert git("-C", work, "show", "@:tracked", uid=host.uid) == "private"


def test_paths_as_people_type_them(host):
    home = tree(host, {f"app/{name}": "private" for name in ("a", "b/x", "c", "d e")})
    work, data = home / "app", tree(host, {"f": "private", "g": "open"})
    (work / "link").symlink_to("c")
    (home / "alias").symlink_to("app")
    flags = [*hide("~/app/a", "./b/", "link", "../alias/d e", "/data/f"), "-m", f"{data}:/data"]
    script = "cat a c link 'd e' /data/*; ls -A b"
    assert host.run([], script, *flags, cwd=work, env={"HOME": home}).stdout == "open"


def test_says_what_it_cannot_hide(host):
    work, elsewhere = tree(host, {"file": "private"}), tree(host, {"file": ""})
    for path, message in [
        (".evn", "cannot hide .evn: No such file"),
        ("", "empty path"),
        (".", "the command starts there"),
    ]:
        done = host.run([], "echo ran", "--hide", path, cwd=work, check=False)
        assert message in done.stderr and done.returncode and not done.stdout
    os.link(work / "file", work / "twin")
    said = host.run([], "true", *hide(elsewhere / "file", "file"), "--show=absent", cwd=work).stderr
    assert f"nothing to hide at {elsewhere}/file: it is in no mount" in said
    assert "nothing to show at absent" in said and "file has other hard links" in said


def test_show_lifts_a_profiles_hide_or_a_part_of_one(host):
    names = ["a", "b", "c", "dir/one", "dir/sub/two", "dir/sub/three", "dir/other/four"]
    work = tree(host, {name: f"{name}\n" for name in names})
    profile = {"hide": ["a", "b", "dir", "absent"], "show": ["c"]}
    contracts.validate(profile, "profile.schema.json")
    (host.home / "profiles").mkdir(exist_ok=True)
    (host.home / "profiles/hiding.json").write_text(json.dumps(profile))
    flags = ["-p", "hiding", "--show=b", "--hide=c", "--show=dir/sub/two"]
    done = host.run([], f"cat {' '.join(names)} || true", *flags, cwd=work)
    assert done.stdout.split() == ["b", "dir/sub/two"]
    assert "nothing to hide at absent" in done.stderr


def test_says_when_the_host_replaced_a_hidden_file(host):
    work = tree(host, {"file": "private", "saved": "newer"})
    command = ("run", "--hide=file", "--", "sh", "-c", "read _; echo up; read _")
    with host.spawn(*command, cwd=work, stdin=subprocess.PIPE) as sandbox:
        assert converse(sandbox) == "up"
        (work / "saved").rename(work / "file")
        assert "file was replaced during the run" in sandbox.communicate("\n")[1]


def test_warns_of_likely_secrets_until_each_is_hidden_or_shown(host):
    secrets = {
        ".env": "A=b\n",
        "my app/deploy/id_ed25519": KEY,
        ".npmrc": "//npm.test/:_authToken=private\n",
        "ci/service-account.json": '{"private_key": "private"}',
        ".git/git-crypt/keys/default": "\0GITCRYPTKEY\0private",
    }
    harmless = {
        ".env.example": "API_KEY=your-key-goes-here\n",
        ".env.test": "PORT=3000\n",
        "web/.env": "# A=b\n",
        "web/.npmrc": "//npm.test/:_authToken=${NPM_TOKEN}\n",
        "ca.pem": "-----BEGIN CERTIFICATE-----\n",
        "node_modules/tls/test.key": KEY,
    }
    work = tree(host, {**secrets, **harmless})
    os.mkfifo(work / "pipe.pem")
    done = host.run([], "true", cwd=work)
    assert {name.strip("'") for name in warned(done)} == set(secrets)
    assert "private\n" not in done.stderr

    flags = re.search(r"add( --hide .*);", done.stderr)[1]
    script = f"chit run {flags} -- cat .env .npmrc */deploy/* ci/* .git/git-crypt/keys/default"
    again = run("sh", "-c", script, cwd=work, env=host.env, uid=host.uid)
    assert (again.stdout, warned(again)) == ("", set())
    flags = ["--show=.env", "--show=my app", "--show=.git", "--hide=ci"]
    assert warned(host.run([], "true", *flags, cwd=work)) == {".npmrc"}


def test_warns_of_logins_in_mounts(host):
    files = {".claude/.credentials.json": "{}", ".aws/credentials": "aws_secret_access_key = x"}
    flags = ["-m", "~/.claude", "-m", "~/.aws/credentials:/elsewhere"]
    done = host.run([], "true", *flags, env={"HOME": tree(host, files)})
    assert warned(done) == {f"~/{name}" for name in files}
    assert "(an agent's login)" in done.stderr
