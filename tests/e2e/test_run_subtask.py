"""`chit-shim subtask` inside `chit run`: the sub-agent has its own socket, and no other."""

import json
import subprocess

import pytest

from harness import need, run, scratch
from harness.sandbox import USERS, converse, stock

BOTH = ["api", "other"]
STATUS = "curl -s -o /dev/null -w '%{http_connect} %{http_code}\\n'"


@pytest.fixture(scope="module", params=USERS)
def host(request, make_shared_broker, forge):
    return stock(make_shared_broker(uid=request.param), forge)


def in_subtask(host, script, before="", **options):
    """Runs `script` in a subtask that has only the grant `other`."""
    work = scratch(host.uid)
    (work / "inner").write_text(script)
    return host.run(BOTH, f"{before}\nchit-shim subtask -g other sh -e inner", cwd=work, **options)


def test_has_only_its_own_grants_and_passes_on_its_status(host, origin):
    script = f"""echo $CHIT_TASK; chit-shim grants --json
        {STATUS} https://other.test/; {STATUS} https://api.test/v1/a || exit 9"""
    done = in_subtask(host, script, before="echo $CHIT_TASK", check=9)
    parent, child, listing, *statuses = done.stdout.splitlines()
    assert (json.loads(listing)["task"], json.loads(listing)["parent"]) == (child, parent)
    assert statuses == ["200 200", "403 000"]
    assert [request.host for request in origin.requests] == ["other.test"]
    assert len(host.records("task.end", task=child)) == 1


def test_the_parents_socket_port_and_other_subtasks_are_hidden(host):
    before = """export PARENT_PROXY=$HTTPS_PROXY PARENT_SOCKET=$(stat -c %i $CHIT_SOCKET)
        export PARENT_PID=$$; touch $CHIT_SCRATCH/parent; mkfifo up
        chit-shim subtask -g api sh -c 'echo > up; sleep 600' >/dev/null 2>&1 & read _ < up
        test -n "$(ls /run/chit/sub)"; exec 7< /run/chit"""
    script = """
        umount -l /run/chit 2>/dev/null && echo unmounted
        unshare -rm umount -l /run/chit 2>/dev/null && echo unmounted in a namespace
        for socket in /run/chit/broker.sock /run/chit/sub/*/broker.sock \
            /proc/[0-9]*/root/run/chit/broker.sock /proc/[0-9]*/fd/7/broker.sock
        do stat -c %i $socket 2>/dev/null || true; done | sort -u > sockets
        test "$(cat sockets)" = "$(stat -c %i $CHIT_SOCKET)" || echo another socket
        grep -qx $PARENT_SOCKET sockets && echo the parent socket
        test -e $CHIT_SCRATCH/parent && echo the parent scratch
        test $PARENT_PROXY = $HTTPS_PROXY || curl -sx $PARENT_PROXY https://api.test/v1/a || echo $?
    """
    assert in_subtask(host, script, before).stdout in ("7\n", "")
    assert not host.records("use", template="api")


def test_the_working_directory_does_not_lead_back(host):
    script = "cd /run/chit; CHIT_SOCKET=broker.sock chit-shim subtask -g other chit-shim grants"
    words = host.run(BOTH, f"{script}; chit-shim subtask -g other stat -c %i broker.sock").stdout
    assert "other.test" in words and "api.test" not in words
    script = (
        "cd /run/chit; stat -c %i broker.sock; chit-shim subtask -g other stat -c %i broker.sock"
    )
    assert len(set(host.run(BOTH, script).stdout.split())) == 2


def test_nests_but_never_gains(host):
    script = f"""chit-shim subtask -g other --ttl 1m {STATUS} https://other.test/
        chit-shim subtask -g api echo gained"""
    done = in_subtask(host, script, check=1)
    assert done.stdout == "200 200\n" and "api" in done.stderr


def test_ends_with_its_caller_and_the_parent_goes_on(host):
    script = f"""mkfifo up; chit-shim subtask -g api sh -c 'echo $CHIT_TASK; echo > up; sleep 600' &
        read _ < up; kill -KILL $!; read _; {STATUS} https://api.test/v1/a"""
    command = ("run", "-g", "api", "--", "sh", "-c", script)
    with host.spawn(*command, cwd=scratch(host.uid), stdin=subprocess.PIPE) as sandbox:
        host.wait_records("task.end", task=sandbox.stdout.readline().strip())
        assert converse(sandbox) == "200 200"


def test_refuses_and_says_why_when_it_cannot_hide_the_parent(host):
    def refusal(done):
        assert done.stdout == "" and "cannot hide" in done.stderr and "hint:" in done.stderr
        return done.stderr

    subtask = ["subtask", "-g", "other", "echo", "ran"]
    task = host.task("other", uids=[host.uid or 0])
    assert "runtime directory" in refusal(task.shim(*subtask, check=1))
    done = host.run(BOTH, f"chit-shim {' '.join(subtask)} < /run/chit", check=1)
    assert "descriptor 0" in refusal(done)

    def boxed(*flags):
        box = ["--unshare-all", "--unshare-user", "--proc", "/proc", "--ro-bind", task.dir]
        command = [*box, "/run/chit", *flags, "/run/chit/chit-shim", *subtask]
        return refusal(run(need("bwrap"), *command, uid=host.uid, check=1))

    assert "reached as /a b" in boxed("--ro-bind", task.dir, "/a b")
    assert f"reached as /all/{task.id}" in boxed("--ro-bind", task.dir.parent, "/all")
    assert "reached as /sock" in boxed("--ro-bind", task.socket, "/sock")
    assert "new namespaces" in boxed("--disable-userns")
    assert host.api("GET", f"/v1/tasks/{task.id}").json["subtasks"] == []
