"""The limits of `chit run` on all of a sandbox's processes together."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import contracts, scratch, wait_for
from harness.process import NOBODY, need_root
from harness.sandbox import USERS
from harness.terminal import descendants

# Shared memory does not count against the limit of one process.
FILL = "/usr/bin/python3 -Sc 'import mmap; m = mmap.mmap(-1, 128 << 20); m[::4096] = bytes(32768)'"


def group_of(pid, controller):
    """The directory of a process's group in version 1, or None."""
    found = re.search(rf"[:,]{controller}(,\w+)?:/(.*)", Path(f"/proc/{pid}/cgroup").read_text())
    return found and Path("/sys/fs/cgroup", controller, found[2])


@pytest.fixture(scope="module", params=USERS)
def host(request, make_shared_broker):
    return make_shared_broker(uid=request.param)


@pytest.fixture
def delegated(host):
    """Groups that belong to the broker's user, and the options that start a command in them."""
    need_root()
    groups = {}
    with contextlib.ExitStack() as stack:
        for controller in "memory", "cpu":
            own = group_of("self", controller)
            if not own or not os.access(own, os.W_OK):
                pytest.skip("delegating a group here needs a writable cgroup v1 tree")
            group = groups[controller] = Path(tempfile.mkdtemp(prefix="chit-test-", dir=own))
            stack.callback(remove_group, group)
            for path in group, group / "tasks":
                os.chown(path, host.uid or 0, -1)

        def join():
            for group in groups.values():
                (group / "tasks").write_text("0")

        yield groups, {"preexec_fn": join}
        assert not [made for group in groups.values() for made in group.glob("chit-run-*")]


def remove_group(group):
    for folder, _, _ in os.walk(group, topdown=False):
        wait_for(lambda: not Path(folder, "tasks").read_text())
        os.rmdir(folder)


def test_memory_is_a_total_and_a_kill_is_explained(host, delegated):
    _, inside = delegated
    assert "memory" not in host.run([], FILL, **inside).stderr
    done = host.run([], f"exec {FILL}", "--memory", "32M", check=137, **inside)
    assert "the command was killed, since the sandbox ran out of memory" in done.stderr
    done = host.run([], f"{FILL} || true", "--memory", "32M", **inside)
    assert "a process was killed" in done.stderr
    assert "memory" not in host.run([], "kill -9 $$", check=137, **inside).stderr


def test_files_in_memory_count_too(host, delegated):
    script = "head -c 30M /dev/zero > /tmp/a; head -c 30M /dev/zero > /var/tmp/b"
    done = host.run([], script, "--memory", "32M", check=137, **delegated[1])
    assert "ran out of memory" in done.stderr


def test_the_sandbox_cannot_lift_its_limit(host, delegated):
    script = f"""unshare -rmC sh -c 'mount -t cgroup -o memory none /tmp && mkdir -p /tmp/a/b
        echo -1 > /tmp/memory.memsw.limit_in_bytes; echo -1 > /tmp/memory.limit_in_bytes' || true
        exec {FILL}"""
    host.run([], script, "--memory", "32M", check=137, **delegated[1])


def test_cpus_throttles_the_sandbox(host, delegated):
    (host.home / "profiles").mkdir(exist_ok=True)
    (host.home / "profiles/slow.json").write_text('{"cpus": 0.25}')
    contracts.validate({"cpus": 0.25}, "profile.schema.json")
    command = "run", "-p", "slow", "sh", "-c", "yes > /dev/null & echo up; read _"
    options = {"cwd": scratch(host.uid), "stdin": subprocess.PIPE, **delegated[1]}
    with host.spawn(*command, **options) as run:
        assert run.stdout.readline() == "up\n"
        shell = next(pid for pid, (name, _) in descendants(run.pid).items() if name == "sh")
        group = group_of(shell, "cpu").parent
        assert (group / "cpu.cfs_quota_us").read_text() == "25000\n"
        wait_for(lambda: "nr_throttled 0\n" not in (group / "cpu.stat").read_text())
        assert "warning" not in run.communicate("\n")[1]


def limit_findings(broker, **options):
    findings = json.loads(broker.chit("doctor", "--json", **options).stdout)
    return [one["result"] for one in findings if one["check"] in ("memory limit", "CPU limit")]


def test_doctor_finds_the_groups(host, delegated):
    assert limit_findings(host, **delegated[1]) == ["ok", "ok"]


def test_without_a_cgroup_only_a_limit_that_was_asked_for_is_mentioned(make_broker):
    need_root()
    broker = make_broker(uid=NOBODY)
    assert len(broker.run([], "true", "--cpus", "none").stderr.splitlines()) == 1
    done = broker.run([], "ulimit -d", "--memory", "1G", "--cpus", "1.5")
    assert done.stdout == f"{1 << 20}\n" and done.stderr.count("hint:") == 2
    assert "--memory holds only for each process" in done.stderr
    assert "--cpus has no effect" in done.stderr
    assert limit_findings(broker) == ["warning", "warning"]


def test_a_bad_number_of_cpus_is_named(shared_broker):
    assert "'0' is not a CPU limit" in shared_broker.run([], "true", "--cpus", "0", check=2).stderr
