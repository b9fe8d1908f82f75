"""Git in `chit run`: the agent can work, but cannot plant what the host's git would run."""

import functools
import os
import subprocess

import pytest

import harness
from harness import scratch, wait_for
from harness.sandbox import USERS, converse, stock

GRANT = "push:repo=acme/app"
NO_IDENTITY = dict.fromkeys(
    f"GIT_{role}_{part}" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
)


@pytest.fixture(scope="module", params=USERS)
def host(request, make_shared_broker, forge):
    return stock(make_shared_broker(uid=request.param), forge)


@pytest.fixture
def git(host):
    return functools.partial(harness.git, "-c", "protocol.file.allow=always", uid=host.uid)


@pytest.fixture
def checkout(host, forge):
    forge.create("acme/app")
    path = scratch(host.uid) / "app"
    harness.git("clone", "--no-local", forge.path("acme/app"), path)
    harness.git("-C", path, "remote", "set-url", "origin", "git@forge.test:acme/app.git")
    if host.uid:
        harness.run("chown", "-R", f"{host.uid}:{host.uid}", path)
    return path


def refused(host, checkout, *attempts):
    """Fails unless each of these shell commands fails in the sandbox."""
    script = "".join(f"if ({one}) 2>/dev/null; then echo '{one}'; fi\n" for one in attempts)
    assert host.run([], script, cwd=checkout).stdout == ""


@pytest.mark.parametrize(
    "remote",
    [
        "git@forge.test:acme/app.git",
        "gitea@forge.test:acme/app.git",
        "forge.test:acme/app",
        "ssh://gitea@forge.test:2222/acme/app.git",
        "https://me:stale-password@forge.test/acme/app.git",
    ],
)
def test_branch_commit_and_plain_push_in_an_existing_checkout(host, git, forge, checkout, remote):
    git("-C", checkout, "remote", "set-url", "origin", remote)
    config = (checkout / ".git/config").read_text()
    script = "git pull -q; git checkout -qb agent/fix origin/main; git commit -qm x --allow-empty"
    host.run(GRANT, f"{script}; git push -q; git push -qu origin agent/fix", cwd=checkout)
    assert forge.refs("acme/app")["refs/heads/agent/fix"] == git("-C", checkout, "rev-parse", "@")
    assert (checkout / ".git/config").read_text() == config


def test_says_why_git_cannot_reach_a_remote_or_see_the_checkout(host, checkout):
    assert "SSH cannot leave" in host.run([], "git fetch", cwd=checkout, check=128).stderr
    harness.run("mkdir", checkout / "src", uid=host.uid)
    error = host.run([], "git status", cwd=checkout / "src", check=128).stderr
    assert f"--mount {checkout}:rw" in error
    script = "git commit -qm x --allow-empty; ! git config a.b c"
    assert "hint" not in host.run([], script, "-m", f"{checkout}:rw", cwd=checkout / "src").stderr


def test_the_users_identity_comes_in_and_no_credential_does(host, git, checkout):
    home = scratch(host.uid)
    (home / ".gitconfig").write_text(
        '[user]\nname = "Zoë \\"Z\\" Tester" ; note\nemail = home@example.invalid\n'
        "[github]\ntoken = private-1\n"
        f'[includeIf "gitdir:{checkout.parent}/"]\npath = work.inc\n'
        '[includeIf "gitdir:~/elsewhere/"]\npath = ~/other.inc\n'
    )
    (home / "work.inc").write_text("[user]\nemail = work@example.invalid\n")
    (home / "other.inc").write_text("[user]\nemail = other@example.invalid\n")
    (checkout / ".git/extra").write_text("[http]\nextraHeader = X: private-2\n")
    for setting in [
        ("remote.up.url", "https://private-3:private-4@forge.test/a.git?t=private-5"),
        ("http.https://forge.test/.extraheader", "Authorization: Bearer private-6"),
        ("url.https://private-7@forge.test/.insteadOf", "forge:"),
        ("branch.main.pushRemote", "https://u:private-8@forge.test/a.git"),
        ("credential.helper", "!echo password=private-9"),
        ("include.path", "extra"),
    ]:
        git("-C", checkout, "config", *setting)
    script = "git commit -qm x --allow-empty; git config -l; cat .git/config .git/extra /etc/git*"
    seen = host.run(GRANT, script, cwd=checkout, env={"HOME": home, **NO_IDENTITY}).stdout
    assert "private" not in seen and "remote.up.url=https://forge.test/a.git\n" in seen
    author = git("-C", checkout, "log", "-1", "--format=%an <%ae>")
    assert author == 'Zoë "Z" Tester <work@example.invalid>'


def test_configuration_and_hooks_cannot_be_changed_or_swapped(host, checkout):
    refused(
        host,
        checkout,
        "git config core.pager less",
        "echo >> .git/config",
        "rm .git/config",
        "touch new && mv new .git/config",
        "ln .git/config link",
        "touch .git/hooks/pre-commit",
        "mv .git/hooks .git/old",
        "mv .git old",
    )


def test_a_missing_hooks_directory_and_other_places_that_git_obeys(host, git, checkout):
    script = "rm -r .git/hooks; mkdir -p tools/hooks; touch shared.inc lint"
    harness.run("sh", "-ec", script, cwd=checkout, uid=host.uid)
    (checkout / "tools/hooks/pre-push").symlink_to("../../lint")
    git("-C", checkout, "config", "core.hooksPath", "tools/hooks")
    git("-C", checkout, "config", "include.path", "../shared.inc")
    attempts = ["mkdir -p .git/hooks/x", "touch tools/hooks/x", "mv tools old"]
    refused(host, checkout, *attempts, "echo >> shared.inc", "echo >> lint")
    host.run([], "touch tools/free", cwd=checkout)


def test_what_no_mount_can_hold_is_set_aside(host, checkout):
    script = "rm -r .git/hooks; mkdir hooks; ln -s ../hooks .git/hooks"
    harness.run("sh", "-ec", script, cwd=checkout, uid=host.uid)
    script = "rm .git/hooks; ln -s ../mine .git/hooks; echo ../mine > .git/commondir"
    done = host.run([], script, cwd=checkout, check=False)
    assert done.stderr.count("the host's git would have obeyed") >= 1
    assert os.readlink(checkout / ".git/hooks") == "../hooks"
    assert not (checkout / ".git/commondir").exists()


def test_the_checkout_itself_cannot_become_the_repository(host, git, checkout):
    script = "mkdir objects refs; printf '[chit]\\nplanted = yes\\n' > config; mv .git/HEAD HEAD"
    assert "would have obeyed" in host.run([], script, cwd=checkout).stderr
    assert git("-C", checkout, "config", "--default", "no", "chit.planted") == "no"


def test_the_copy_comes_back_after_the_host_rewrites_the_configuration(host, git, checkout):
    script = (
        "echo up; while read _; do test -w .git/config && echo open || wc -c <.git/config; done"
    )
    command = ("run", "--", "sh", "-c", script)
    with host.spawn(*command, cwd=checkout, stdin=subprocess.PIPE) as sandbox:
        assert sandbox.stdout.readline() == "up\n"
        size = converse(sandbox)
        for value in ("first", "second"):
            git("-C", checkout, "config", "chit.test", value)
            wait_for(lambda: converse(sandbox) == size, "the copy", timeout=30)
        sandbox.communicate()
        assert sandbox.returncode == 0


def test_writable_git_lifts_the_protection(host, git, checkout):
    host.run([], "git config chit.test yes; touch .git/hooks/x", "--writable-git", cwd=checkout)
    assert git("-C", checkout, "config", "chit.test") == "yes"


def test_linked_worktree(host, git, forge, checkout):
    linked = checkout.parent / "linked"
    git("-C", checkout, "worktree", "add", "-b", "agent/linked", linked)
    host.run(GRANT, "git commit -qm x --allow-empty; git push -q", cwd=linked)
    assert forge.refs("acme/app")["refs/heads/agent/linked"] == git("-C", linked, "rev-parse", "@")
    admin = f"{checkout}/.git/worktrees/linked"
    shared = [f"echo >> {admin}/commondir", f"mv {admin} {admin}2", "git config a.b c"]
    refused(host, linked, *shared, "echo >> .git", "rm .git", f"cat {checkout}/README")
    refused(host, checkout, *shared)


def test_a_planted_git_file_mounts_no_other_repository(host, checkout):
    work = scratch(host.uid)
    (work / ".git").write_text(f"gitdir: {checkout}/.git\n")
    assert "does not name this directory" in host.run([], "true", cwd=work, check=1).stderr


def test_submodules(host, git, checkout):
    library = checkout.parent / "library"
    git("clone", checkout, library)
    git("-C", checkout, "submodule", "add", library, "deps/lib")
    git("-C", checkout / "deps/lib", "remote", "set-url", "origin", "https://u:private@x.test/a")
    gitdir = ".git/modules/deps/lib"
    refused(
        host,
        checkout,
        f"grep private {gitdir}/config",
        "git -C deps/lib config a.b c",
        f"touch {gitdir}/hooks/x",
        "mv .git/modules .git/old",
        "echo >> deps/lib/.git",
        "mv deps old",
    )
    host.run([], "git -C deps/lib commit -qm x --allow-empty; git commit -qam x", cwd=checkout)
    inside = "git commit -qm y --allow-empty; git log -1 --format=%s; git remote get-url origin"
    assert host.run([], inside, cwd=checkout / "deps/lib").stdout == "y\nhttps://x.test/a\n"
