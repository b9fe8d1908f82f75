"""The pushes in the closing summary of `chit run`."""

import subprocess

import pytest

from harness import NOBODY, git, need_root, run, scratch, wait_for
from harness.sandbox import PUSH, USERS, converse, signal_keeper, stock

GRANT = "push:repo=acme/app"
CLONE = "git clone -q https://forge.test/acme/app.git .; git commit -qm x --allow-empty"
PUSH_RULE = {**PUSH["allow"][1], "delete": True}


@pytest.fixture(autouse=True)
def repository(forge):
    forge.create("acme/app")


def pushed(stderr):
    return [line for line in stderr.splitlines() if line.startswith("chit: pushed ")]


def short(forge, branch):
    return forge.refs("acme/app")[f"refs/heads/{branch}"][:7]


@pytest.mark.parametrize("uid", USERS)
def test_names_what_the_upstream_accepted_also_across_a_crash(make_broker, forge, uid):
    broker = stock(make_broker(uid=uid), forge)
    broker.apply({**PUSH, "allow": [PUSH["allow"][0], PUSH_RULE]})
    git("-C", forge.path("acme/app"), "branch", "agent/old", "main")
    # The rules refuse main, and the server cannot keep agent/a/b beside agent/a.
    script = f"""
        {CLONE}; git push -q origin @:agent/a; git push -q origin :agent/old
        read _; echo pushed; read _
        git push -q origin @:main || git push -q origin @:agent/a/b @:agent/c || true
    """
    command = ("run", "-g", GRANT, "--", "sh", "-ec", script)
    with broker.spawn(*command, cwd=scratch(uid), stdin=subprocess.PIPE) as sandbox:
        assert converse(sandbox) == "pushed"
        wait_for(lambda: sum("refs" in one for one in broker.records("result")) == 2, "verdicts")
        signal_keeper(broker)
        broker.kill()
        broker.start()
        said = sandbox.communicate("\n")[1]
    head = short(forge, "agent/a")
    refs = f"agent/a ({head}), agent/old (deleted), agent/c ({head})"
    assert pushed(said) == [f"chit: pushed {refs} to forge.test/acme/app"]

    task = broker.records("task.end")[-1]["task"]
    listed = broker.restart().api("GET", f"/v1/tasks/{task}/pushes").json
    assert [push["deleted"] for push in listed] == [False, True, False]
    assert not pushed(broker.run(GRANT, CLONE).stderr)


def test_a_launcher_learns_of_its_own_pushes_and_its_subtasks(make_broker, forge):
    need_root()
    roles = {"launchers": [{"users": [NOBODY], "templates": ["push"]}]}
    broker = stock(make_broker(uid=41000, config={"roles": roles}), forge)
    script = f"{CLONE}; chit-shim subtask --grant {GRANT} -- git push -q origin @:agent/sub"
    said = broker.run(GRANT, script, uid=NOBODY).stderr
    head = short(forge, "agent/sub")
    assert pushed(said) == [f"chit: pushed agent/sub ({head}) to forge.test/acme/app"]

    url = f"http://chit/v1/tasks/{broker.task(GRANT).id}/pushes"
    asked = run("curl", "-s", "--unix-socket", broker.admin_socket, url, uid=NOBODY)
    assert "the log has no task" in asked.stdout


def test_a_push_without_a_verdict_is_named_as_not_confirmed(make_broker, forge, origin):
    broker = stock(make_broker(hosts={"forge.test": origin}), forge)
    command = f"{'0' * 40} {'1' * 40} refs/heads/agent/x"
    script = f"""
        printf '{len(command) + 4:04x}{command}0000' | curl -s --data-binary @- \\
            -H 'Content-Type: application/x-git-receive-pack-request' \\
            https://forge.test/acme/app.git/git-receive-pack
    """
    wanted = "chit: pushed agent/x (1111111, not confirmed) to forge.test/acme/app"
    assert pushed(broker.run(GRANT, script).stderr) == [wanted]
    origin.route("/acme/*", (403, {}, "no"))
    assert not pushed(broker.run(GRANT, script).stderr)
