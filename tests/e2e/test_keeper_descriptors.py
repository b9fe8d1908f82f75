"""A limit on open files refuses the task that does not fit. No shortage at a restart ends one."""

import contextlib
import os
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Task, UnixConnection, need, spawn, wait_for
from harness.crowd import create_tasks, with_issuer
from harness.process import DEADLINE
from harness.scopes import api_template, with_api

LOW = 256


def limited(soft_and_hard):
    return "prlimit", f"--nofile={soft_and_hard}"


def fill(broker, grant):
    """Creates tasks until one is refused, and returns those and the refusal."""
    tasks = []
    with UnixConnection(broker.admin_socket) as admin:
        while (reply := admin.call("POST", "/v1/tasks", {"grants": [grant]})).status == 201:
            tasks.append(Task(broker, reply.json))
    return tasks, reply


def is_served(task):
    with contextlib.suppress(ConnectionRefusedError, FileNotFoundError):
        return task.api("GET", "/v1/grants").status == 200


def live(broker):
    return {task["id"] for task in broker.api("GET", "/v1/tasks").json}


def test_the_task_that_does_not_fit_is_refused_and_all_others_work_at_once(make_broker):
    broker = with_api(make_broker(start=False).start(*limited(128)), api_template("all"))
    tasks, refusal = fill(broker, "all")
    subtask = tasks[0].api("POST", "/v1/subtasks", {"grants": ["all"]})
    for reply in refusal, subtask:
        assert (reply.status, reply.error) == (429, "limit_reached"), reply
        assert "limit of 128 open files" in reply.text and f"--pid {broker.pid}" in reply.text
    assert "LimitNOFILE" in broker.run("all", "true", check=False).stderr
    assert len(tasks) == len(os.listdir(broker.runtime_dir / "tasks")) > 16

    with contextlib.ExitStack() as stack:
        for connection in [stack.enter_context(task.connect("api.test")) for task in tasks]:
            assert connection.call("GET", "/").status == 200
        for admin in [stack.enter_context(UnixConnection(broker.admin_socket)) for _ in range(12)]:
            assert admin.call("GET", "/v1/status").status == 200
        tasks[0].end()
    assert is_served(broker.task("all"))


def test_mints_wait_for_descriptors_and_leave_room_to_end_access(make_broker, origin):
    broker = make_broker(start=False).start(*limited(LOW))
    issuer, proceed, arrived = with_issuer(broker, origin), threading.Event(), []
    issuer.before = lambda request: arrived.append(request) or proceed.wait(DEADLINE) and None
    first, second, ended, *_ = fill(broker, "direct")[0]
    with ThreadPoolExecutor(130) as pool:
        try:
            asks = [pool.submit(task.lease) for task in [first, second] * 60]
            broker.wait_records("credential.intent", len(asks))
            pool.submit(ended.api, "POST", "/v1/leases", {})
            broker.wait_records("credential.intent", task=ended.id)
            assert ended.end()["usable"] == [] and len(arrived) < len(asks)
        finally:
            proceed.set()
    assert {ask.result()["token"] for ask in asks} == issuer.live


@pytest.mark.parametrize(
    "count, limit", [(100, 128), pytest.param(1200, 1024, marks=pytest.mark.release_only)]
)
def test_a_restart_under_a_lower_limit_loses_no_task(broker, count, limit):
    tasks = create_tasks(with_api(broker, api_template("all")), count, "all")
    token = tasks[-1].lease()["token"]
    broker.stop()
    broker.start(*limited(limit))
    assert live(broker) == {task.id for task in tasks} and broker.records("task.end") == []
    assert is_served(tasks[0]) and not is_served(tasks[-1])
    refusal = broker.api("POST", "/v1/tasks", {"grants": ["all"]})
    for text in broker.log(), refusal.text, broker.chit("status").stdout:
        assert f"of the {count} tasks are kept" in text and f"limit of {limit} open" in text

    assert tasks.pop(-2).end()["recorded"] and tasks.pop(0).end()["recorded"]
    broker.restart()
    assert live(broker) == {task.id for task in tasks}
    assert tasks[-1].get("https://api.test/", token=token).status == 200


def test_tasks_that_were_kept_are_served_as_soon_as_there_is_room(broker):
    tasks = create_tasks(with_api(broker, api_template("all")), 40, "all")
    broker.stop()
    broker.start(*limited(LOW // 2))
    waiting = tasks[21:]
    assert not is_served(waiting[0])
    tasks[0].end()
    wait_for(lambda: is_served(waiting[0]), "the oldest to take the ended task's place")
    assert not is_served(waiting[1])
    assert len(broker.json("task", "end", "--all")) == len(tasks) - 1
    assert is_served(broker.task("all"))


def test_raising_the_limit_of_a_running_broker_makes_room(broker):
    limits = resource.prlimit(broker.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(broker.pid, resource.RLIMIT_NOFILE, (LOW // 2, limits[1]))
    assert fill(with_api(broker, api_template("all")), "all")[1].error == "limit_reached"
    resource.prlimit(broker.pid, resource.RLIMIT_NOFILE, limits)
    assert is_served(broker.task("all"))


@pytest.mark.release_only  # the leak check cannot run under strace
@pytest.mark.parametrize(
    "call, error", [("pidfd_open", "EMFILE"), ("pidfd_open", "ENOMEM"), ("bind", "ENOSPC")]
)
def test_a_passing_shortage_at_a_restart_ends_no_task(broker, tmp_path, call, error):
    task = with_api(broker, api_template("all")).task("all", attach=True)
    broker.stop()
    inject = f"--trace={call}", f"--inject={call}:error={error}:when=1"
    broker.start(need("strace"), "-D", "-qq", "-o", tmp_path / "trace", *inject)
    wait_for(lambda: is_served(task) or task.records("task.end"), "the task to be opened")
    assert "tasks.parked" in broker.log() and task.records("task.end") == []


def test_a_task_that_waits_for_room_still_ends_with_its_process_or_deadline(broker):
    with_api(broker, api_template("all"))
    script = "import sys; sys.path[:0] = sys.argv[1:2]; from harness.client import UnixConnection\n"
    script += "body = {'grants': ['all'], 'attach': True}\n"
    script += "print(UnixConnection(sys.argv[2]).call('POST', '/v1/tasks', body).json['id'])\n"
    script += "sys.stdout.flush(); sys.stdin.read()"
    command = sys.executable, "-Bc", script, os.path.dirname(__file__), broker.admin_socket
    with spawn(*command, stdin=subprocess.PIPE) as owner:
        attached, brief = owner.stdout.readline().strip(), broker.task("all", ttl="2s")
        broker.stop()
        broker.start(*limited(40))  # no task fits
        assert attached in live(broker) and "tasks.parked" in broker.log()
    assert "process" in broker.wait_records("task.end", task=attached)[0]["reason"]
    assert "deadline" in broker.wait_records("task.end", task=brief.id)[0]["reason"]


@pytest.mark.parametrize("limit", [48, 64])
def test_a_task_that_fits_a_very_low_limit_is_served(make_broker, limit):
    broker = with_api(make_broker(start=False).start(*limited(limit)), api_template("all"))
    tasks, _ = fill(broker, "all")
    assert tasks and all(is_served(task) for task in tasks)
