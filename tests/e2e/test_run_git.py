"""Git in `chit run`: the agent can work, but cannot plant what the host's git would run."""

import functools
import os
import re
import signal
import subprocess

import pytest

import harness
from harness import scratch, wait_for
from harness.process import children, program_name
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
    script = "git pull -q; git checkout -qb agent/fix origin/main; git commit -qm x --allow-empty"
    host.run(GRANT, f"{script}; git push -q; git push -qu origin agent/fix", cwd=checkout)
    assert forge.refs("acme/app")["refs/heads/agent/fix"] == git("-C", checkout, "rev-parse", "@")
    assert git("-C", checkout, "config", "remote.origin.url") == remote
    assert git("-C", checkout, "rev-parse", "--abbrev-ref", "@{upstream}") == "origin/agent/fix"


def test_says_why_git_cannot_reach_a_remote_or_see_the_checkout(host, git, checkout):
    assert "SSH cannot leave" in host.run([], "git fetch", cwd=checkout, check=128).stderr
    harness.run("mkdir", checkout / "src", uid=host.uid)
    error = host.run([], "git status", cwd=checkout / "src", check=128).stderr
    assert f"--mount {checkout}:rw" in error
    script = "git commit -qm x --allow-empty; git config a.b c"
    assert "hint" not in host.run([], script, "-m", f"{checkout}:rw", cwd=checkout / "src").stderr
    assert git("-C", checkout, "log", "-1", "--format=%s") == "x"
    assert git("-C", checkout, "config", "--default", "unset", "a.b") == "unset"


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
        ("alias.send", "!curl -u me:private-10"),
    ]:
        git("-C", checkout, "config", *setting)
    git("-C", checkout, "update-ref", "-m", "pull https://u:private-11@h/a", "refs/heads/a", "@")
    for name in "info/auth", "tool/store":
        (checkout / ".git" / name).parent.mkdir(exist_ok=True)
        (checkout / ".git" / name).write_text("private-12\n")
    script = (
        "git commit -qm x --allow-empty; git config -l; cat /etc/git*; grep -Rs private- .git||:"
    )
    seen = host.run(GRANT, script, cwd=checkout, env={"HOME": home, **NO_IDENTITY}).stdout
    assert "private" not in seen and "remote.up.url=https://forge.test/a.git\n" in seen
    author = git("-C", checkout, "log", "-1", "--format=%an <%ae>")
    assert author == 'Zoë "Z" Tester <work@example.invalid>'


def sh(host, folder, script, **options):
    return harness.run("sh", "-ec", script, cwd=folder, uid=host.uid, **options).stdout


def test_the_hosts_git_directory_gets_no_setting_hook_or_link(host, git, checkout):
    note = scratch(host.uid) / "note"
    sh(host, checkout, f"echo mine >{note}")
    config = (checkout / ".git/config").read_text()
    script = f"""git commit -qm x --allow-empty; git config core.pager less
        echo true >.git/hooks/pre-commit; ln -sf {note} .git/COMMIT_EDITMSG
        git replace @ @~; chmod a-w .git"""
    said = host.run([], script, cwd=checkout).stderr
    assert "core.pager = less" in said and "hooks/pre-commit" in said and "refs/replace/" in said
    git("-C", checkout, "commit", "--allow-empty", "-m", "y")
    assert git("-C", checkout, "log", "-2", "--format=%s") == "y\nx"
    assert note.read_text() == "mine\n" and (checkout / ".git/config").read_text() == config
    assert not (checkout / ".git/hooks/pre-commit").exists()
    refused(host, checkout, "mv .git old")


def test_what_the_hosts_git_obeys_in_the_checkout_is_set_aside(host, git, checkout):
    home = scratch(host.uid)
    (home / ".gitconfig").write_text(f"[include]\npath = {checkout}/dot/gitconfig\n")
    script = "mkdir -p tools/hooks dot; touch shared.inc lint dot/gitconfig; echo cat >clean.sh"
    sh(host, checkout, f"{script}; git add .; git commit -qm Tools")
    (checkout / "tools/hooks/pre-push").symlink_to("../../lint")
    git("-C", checkout, "config", "core.hooksPath", "tools/hooks")
    git("-C", checkout, "config", "include.path", "../shared.inc")
    git("-C", checkout, "config", "filter.tidy.clean", "sh clean.sh")
    names = ["tools/hooks/x", "shared.inc", "lint", "dot/gitconfig", "clean.sh"]
    options = {"cwd": checkout, "env": {"HOME": home}}
    script = "".join(f"echo '#agent' >>{name}; " for name in names) + "echo up; read _"
    with host.spawn("run", "--", "sh", "-ec", script, stdin=subprocess.PIPE, **options) as sandbox:
        assert sandbox.stdout.readline() == "up\n"
        assert sh(host, checkout, "grep -rl '#agent' . || :") == ""
        said = sandbox.communicate("\n")[1]
    assert sh(host, checkout, "grep -rl '#agent' . || :") == ""
    assert all(name in said for name in names), said
    host.chit("keep", **options)
    assert all("#agent" in (checkout / name).read_text() for name in names)
    refused(host, checkout, "mv tools old")
    host.run([], "touch tools/free; git mv README tools/", cwd=checkout)


def test_what_no_mount_can_hold_is_set_aside(host, git, checkout):
    sh(host, checkout, "mkdir real mine; ln -s real hooks")
    git("-C", checkout, "config", "core.hooksPath", "hooks")
    git("-C", checkout, "config", "include.path", "../absent.inc")
    done = host.run([], "ln -sfn mine hooks; echo '[a]b' >absent.inc; chmod a-w .", cwd=checkout)
    assert done.stderr.count("the host's git would have obeyed") == 2
    assert os.readlink(checkout / "hooks") == "real"
    assert not (checkout / "absent.inc").exists()


def test_a_git_directory_that_is_renamed_from_another_namespace_comes_back(host, git, checkout):
    head = git("-C", checkout, "rev-parse", "@")
    system = " ".join(f"--ro-bind-try /{name} /{name}" for name in ("usr", "bin", "lib", "lib64"))
    rename = "import os; os.rename('.git', 'old', src_dir_fd=3, dst_dir_fd=3)"
    script = f"""bwrap --unshare-user {system} /usr/bin/python3 -c "{rename}" 3<.
        git init -q; git config chit.planted yes || :"""
    assert "would have obeyed" in host.run([], script, cwd=checkout).stderr
    assert git("-C", checkout, "rev-parse", "@") == head
    assert git("-C", checkout, "config", "--default", "no", "chit.planted") == "no"


def test_no_directory_becomes_a_repository_with_the_agents_settings(host, git, checkout):
    script = """git init -q --bare plain; git init -q --bare bare; git init -q made
        git -C bare config chit.planted yes; git -C made config core.fsmonitor ./planted
        git -C made remote add origin https://forge.test/acme/other.git
        git -C made -c rerere.enabled=true commit -qm Made --allow-empty
        echo true >made/.git/hooks/pre-commit"""
    said = host.run([], script, cwd=checkout).stderr
    assert "bare/HEAD" in said and "made/.git/config" in said and "plain" not in said
    assert "MERGE_RR" not in said
    for folder in "bare", "made":
        assert "planted" not in git("-C", checkout / folder, "config", "--list")
    assert git("-C", checkout / "made", "log", "--format=%s") == "Made"
    assert git("-C", checkout / "made", "remote") == "origin"
    hook = checkout / "made/.git/hooks/pre-commit"
    host.chit("keep", cwd=checkout)
    assert not hook.exists()
    host.chit("keep", hook, cwd=checkout)
    assert hook.exists()


CANARY = "config core.fsmonitor 'touch {ran}; false'"
NESTED = "git init -q sub; git -C sub commit -qm x --allow-empty; git add sub 2>&-; git -C sub "
DEEP = "/".join("d" * 205)


@pytest.mark.parametrize(
    "before, script, after",
    [
        (
            "",
            f"""{NESTED} {CANARY}; git init -q x; m=x/.git/modules/a; mkdir -p $m
            mv sub/.git $m/logs; echo gitdir: ../$m/logs >sub/.git; ln -s nowhere $m/HEAD""",
            "git status",
        ),
        (
            """git init -q x; echo x >.git/info/exclude; mkdir -p x/.git/modules/a
            git init -q --separate-git-dir x/.git/modules/a/logs sub
            echo sub >>.git/info/exclude""",
            f"git -C sub {CANARY}; echo ref: refs/heads/a >x/.git/modules/a/HEAD",
            "git -C sub status",
        ),
        ("", f"mkdir -p {DEEP}; cd {DEEP}; {NESTED} {CANARY}", "git status"),
        (
            "git config filter.f.clean ./tools/clean",
            """mkdir tools; echo 'touch {ran}; cat' >tools/clean; chmod +x tools/clean
            echo '* filter=f' >.gitattributes; git add tools""",
            "git add -A",
        ),
        (
            "echo own >.git/info/exclude; git init -q own; git -C own config core.hooksPath hk",
            "mkdir own/hk; echo 'touch {ran}' >own/hk/pre-commit; chmod +x own/hk/pre-commit",
            "git -C own commit -m x --allow-empty",
        ),
        (
            "git worktree add -q wt; echo wt >.git/info/exclude",
            f"git init -q x; git -C x {CANARY}; echo gitdir: ../x/.git >wt/.git",
            "git -C wt status",
        ),
        (
            "git branch precious; git commit -qm x --allow-empty",
            "echo ref: refs/heads/precious >.git/ORIG_HEAD",
            "git reset -q; test $(git rev-parse precious) != $(git rev-parse @) || touch {ran}",
        ),
        ("", "mkfifo .gitignore; touch new", "test ! -p .gitignore || touch {ran}"),
    ],
    ids="linked-HEAD later-HEAD deep absent-script ignored worktree ORIG_HEAD pipe".split(),
)
def test_what_is_left_in_odd_places_does_not_act_on_the_host(host, checkout, before, script, after):
    ran = scratch(host.uid) / "ran"
    sh(host, checkout, before)
    host.run([], script.format(ran=ran), cwd=checkout)
    sh(host, checkout, after.format(ran=ran), check=False)
    assert not ran.exists()


def test_a_local_clone_and_a_local_submodule_stand_on_their_own(host, git, checkout):
    library = checkout.parent / "library"
    git("clone", checkout, library)
    script = f"""git clone -q . copy; git -c protocol.file.allow=always submodule -q add {library}
        git -C library commit -qm Agent --allow-empty"""
    host.run([], script, "-m", library, cwd=checkout)
    harness.run("rm", "-rf", library)
    assert subject(git, checkout / "library") == "Agent"
    for name in "copy", "library":
        git("-C", checkout / name, "fsck")
    assert not (checkout / "copy/.git/objects/info/alternates").exists()


def start(host, checkout, script):
    """Runs the script's parts, between which it prints a line and waits for one."""
    command = ("run", "--", "sh", "-ec", script.replace("PAUSE", "echo; read _"))
    sandbox = host.spawn(*command, cwd=checkout, stdin=subprocess.PIPE)
    assert sandbox.stdout.readline() == "\n"
    return sandbox


def subject(git, checkout, name="@"):
    return git("-C", checkout, "log", "-1", "--format=%s", name, check=False)


def test_commits_show_while_it_runs_and_the_users_branches_come_in(host, git, checkout):
    script = "echo a >a; git add a; git commit -qm Agent; PAUSE"
    with start(host, checkout, f"{script}; until git show -s mine; do sleep .1; done") as sandbox:
        wait_for(lambda: subject(git, checkout) == "Agent", "the commit")
        wait_for(lambda: git("-C", checkout, "ls-files", "a"), "the index")
        assert git("--no-optional-locks", "-C", checkout, "status", "--short") == ""
        git("-C", checkout, "branch", "mine")
        assert "Agent" in sandbox.communicate("\n")[0]
    assert "mine" not in host.chit("diff", cwd=checkout).stdout


def test_work_survives_a_killed_run(host, git, checkout):
    with start(host, checkout, "git commit -qm Last --allow-empty; echo x >.envrc; PAUSE") as run:
        run.kill()
        run.communicate()
    wait_for(lambda: subject(git, checkout) == "Last", "the commit")
    assert "Last" in host.chit("diff", cwd=checkout).stdout
    assert not (checkout / ".envrc").exists()


def test_work_survives_the_loss_of_every_process(host, git, checkout):
    script = "PAUSE; git commit -qm Last --allow-empty; echo x >.envrc; PAUSE"
    with start(host, checkout, script) as run:
        others = [pid for pid in children(run.pid) if program_name(pid) == "chit"]
        for pid in others:
            os.kill(pid, signal.SIGKILL)
        converse(run)
        run.kill()
        run.communicate()
    assert subject(git, checkout) != "Last"
    host.run([], "true", cwd=checkout)
    assert subject(git, checkout) == "Last" and not (checkout / ".envrc").exists()


def test_when_both_move_a_branch_both_survive(host, git, checkout):
    script = "PAUSE; echo a >a; git add a; git commit -qm Agent"
    with start(host, checkout, script) as sandbox:
        sh(host, checkout, "echo b >b; git add b; git commit -qm User")
        said = sandbox.communicate("\n")[1]
    other = re.search(r"the agent's version is (chit-t-\w+/main)", said)[1]
    assert (subject(git, checkout), subject(git, checkout, other)) == ("User", "Agent")
    assert git("-C", checkout, "status", "--short") == "?? a"


def test_the_users_staging_during_a_run_stays(host, git, checkout):
    with start(host, checkout, "PAUSE; echo a >a; git add a; git commit -qm Agent") as sandbox:
        sh(host, checkout, "echo b >b; git add b")
        sandbox.communicate("\n")
    assert subject(git, checkout) == "Agent"
    assert git("-C", checkout, "status", "--short") == "A  b"


def test_what_the_user_commits_or_shields_during_a_run_is_not_the_agents(host, git, checkout):
    sh(host, checkout, "mkdir hk; seq 9 >hk/x; git config core.hooksPath hk")
    with start(host, checkout, "echo a >a; echo agent >>hk/x; PAUSE") as sandbox:
        sh(host, checkout, "echo b >b; echo me >>README; git add b README; git commit -qm User")
        sh(host, checkout, "sed -i 1s/1/user/ hk/x")
        sandbox.communicate("\n")
    listed = host.chit("diff", "--stat", cwd=checkout).stdout
    assert [line.split()[1] for line in listed.splitlines()] == ["a", "hk/x"]
    host.chit("keep", "hk", cwd=checkout)
    host.chit("discard", cwd=checkout)
    assert sh(host, checkout, "git status -s; grep -v '^[0-9]' hk/x") == "?? hk/\nuser\nagent\n"


def test_a_branch_in_another_worktree_does_not_move_under_it(host, git, checkout):
    git("-C", checkout, "worktree", "add", "-b", "busy", checkout.parent / "linked")
    script = "git commit -qm Agent --allow-empty; git update-ref refs/heads/busy @"
    assert "busy is in use" in host.run([], script, cwd=checkout).stderr
    assert subject(git, checkout, "busy") != "Agent"


def test_bad_objects_and_a_false_boundary_stay_out(host, git, checkout):
    sh(host, checkout, "git commit -qm Second --allow-empty")
    count = git("-C", checkout, "rev-list", "--count", "@")
    host.run([], "git rev-parse @ >.git/shallow", cwd=checkout)
    assert git("-C", checkout, "rev-list", "--count", "@") == count
    script = r"""tree=$(printf '040000 tree %s\t.git\n' $(git rev-parse @^{tree}) | git mktree)
        git branch bad $(git commit-tree -m Bad $tree)"""
    said = host.run([], script, cwd=checkout).stderr
    assert "hasDotgit" in said and "the agent's git directory is kept in" in said
    assert git("-C", checkout, "branch", "--list", "bad") == ""
    host.chit("discard", cwd=checkout)
    assert os.path.isdir(re.search(r"is kept in (\S+),", said)[1])


def test_a_locked_index_is_tried_again_by_keep(host, git, checkout):
    script = "PAUSE; echo a >a; git add a; git commit -qm Agent"
    with start(host, checkout, script) as sandbox:
        sh(host, checkout, "touch .git/index.lock")
        assert "tries again" in sandbox.communicate("\n")[1]
    (checkout / ".git/index.lock").unlink()
    host.chit("keep", cwd=checkout)
    assert subject(git, checkout) == "Agent" and git("-C", checkout, "status", "--short") == ""


def test_the_users_guards_hold_or_are_named(host, git, checkout):
    home = scratch(host.uid)
    script = r"""mkdir hooks bin; printf '#!/bin/sh\n! git diff --cached | grep -q LEAK\n' >scan
        printf '#!/bin/sh\nsed s/KEY/xxx/\n' >bin/scrub; chmod +x scan bin/scrub
        ln -s ../scan hooks/pre-commit; printf '*.cfg filter=scrub\n*.nb filter=gone\n' >attributes
        put() { git config --global "$@"; }
        put core.hooksPath ~/hooks; put core.attributesFile '~/attributes'
        put filter.scrub.clean '~/bin/scrub'; put filter.gone.clean only-outside
        put commit.gpgSign true; put push.default nothing"""
    sh(host, home, script, env={"HOME": home})
    script = """echo LEAK >a; git add a; if git commit -qm a; then exit 9; fi; git rm -qf a
        echo KEY >b.cfg; git add b.cfg; git commit -qm b; git show @:b.cfg
        rm b.cfg; git restore b.cfg
        echo KEY >c.nb; if git add c.nb; then exit 9; fi; git config push.default"""
    done = host.run([], script, cwd=checkout, env={"HOME": home})
    assert done.stdout == "xxx\nnothing\n"
    assert "commits and tags made inside are unsigned" in done.stderr


def test_writable_git_lifts_the_protection(host, git, checkout):
    host.run([], "git config chit.test yes; touch .git/hooks/x", "--writable-git", cwd=checkout)
    assert git("-C", checkout, "config", "chit.test") == "yes"


def test_linked_worktree(host, git, forge, checkout):
    linked = checkout.parent / "linked"
    git("-C", checkout, "worktree", "add", "-b", "agent/linked", linked)
    host.run(GRANT, "git commit -qm x --allow-empty; git push -q", cwd=linked)
    assert forge.refs("acme/app")["refs/heads/agent/linked"] == git("-C", linked, "rev-parse", "@")
    admin = f"{checkout}/.git/worktrees/linked"
    look = f"cat .git {admin}/commondir {checkout}/.git/config"
    before = sh(host, linked, look)
    host.run([], f"git config a.b c; echo x >>{admin}/commondir; echo x >>.git", cwd=linked)
    refused(host, linked, "rm .git", f"cat {checkout}/README")
    assert sh(host, linked, look) == before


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
    look = f"cat deps/lib/.git {gitdir}/config; ls {gitdir}/hooks"
    before = sh(host, checkout, look)
    refused(host, checkout, f"grep private {gitdir}/config", "mv deps old")
    script = f"git -C deps/lib config a.b c; touch {gitdir}/hooks/x; echo x >>deps/lib/.git"
    host.run([], f"{script}; mv .git/modules .git/old", cwd=checkout)
    assert sh(host, checkout, look) == before
    host.run([], "git -C deps/lib commit -qm x --allow-empty; git commit -qam x", cwd=checkout)
    inside = "git commit -qm y --allow-empty; git log -1 --format=%s; git remote get-url origin"
    assert host.run([], inside, cwd=checkout / "deps/lib").stdout == "y\nhttps://x.test/a\n"
