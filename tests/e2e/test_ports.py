"""`chit run --publish` and `--connect`."""

import contextlib
import json
import signal
import socket
import subprocess

import pytest

from harness import Origin, need_root, scratch, wait_for
from harness.process import DEADLINE
from harness.sandbox import USERS, converse, stock

ECHO = """
import socket, sys, threading
def echo(peer):
    while block := peer.recv(65536):
        peer.sendall(block)
    peer.sendall(b"bye")
    peer.close()
address = sys.argv[1], int(sys.argv[2])
server = socket.create_server(address, family=socket.AF_INET6 if ":" in address[0] else 2)
def serve():
    while True:
        threading.Thread(target=echo, args=(server.accept()[0],), daemon=True).start()
threading.Thread(target=serve, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
"""
# For each line of input it connects anew, or reads from the connection that it has.
CLIENT = """
import socket, sys
print("ready", flush=True)
for line in sys.stdin:
    try:
        if line == "connect\\n":
            peer = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
        print(peer.recv(100).decode() or "closed", flush=True)
    except OSError:
        print("closed", flush=True)
"""


@pytest.fixture(scope="module", params=USERS)
def host(request, make_shared_broker, forge):
    return stock(make_shared_broker(uid=request.param), forge)


@pytest.fixture
def local():
    with Origin() as server:
        yield server


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def running(host, flags, program, *args):
    command = "run", *flags, "--", "python3", "-c", program, *args
    with host.spawn(*command, cwd=scratch(host.uid), stdin=subprocess.PIPE) as sandbox:
        assert sandbox.stdout.readline() == "ready\n"
        yield sandbox, host.records("task.create")[-1]["task"]


def is_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def dial(port, address="127.0.0.1"):
    return socket.create_connection((address, port), DEADLINE)


def read_all(peer):
    return b"".join(iter(lambda: peer.recv(65536), b""))


@pytest.mark.parametrize("address", ["0.0.0.0", "127.0.0.1", "::1"])
def test_publish_shows_a_server_on_loopback_until_the_command_ends(host, address):
    port = free_port()
    with running(host, ["--publish", f"{port}:8080"], ECHO, address, 8080) as (sandbox, task):
        for outside in ("127.0.0.1", "::1"):
            with dial(port, outside) as peer:
                peer.sendall(b"x" * 100_000)
                peer.shutdown(socket.SHUT_WR)
                assert read_all(peer) == b"x" * 100_000 + b"bye"
        with pytest.raises(ConnectionRefusedError):
            dial(port, "127.0.0.2")
        sandbox.stdin.close()
        assert sandbox.wait(DEADLINE) == 0
    assert is_refused(port)
    assert host.records("task.create", task=task)[0]["publish"] == [port]
    seen = host.records("connection", task=task, via="publish", port=port, inside=8080)
    assert [record["judged"] for record in seen] == [False, False]


def test_connect_reaches_that_port_alone_and_each_connection_is_recorded(host, local):
    local.route(
        "/count", lambda _: (200, {}, f"{len(host.records('connection', port=local.port))} ")
    )
    with Origin() as other:
        script = f"""curl -sS 127.0.0.1:{local.port}/count; curl -sS localhost:{local.port}/count
            curl -s 127.0.0.1:{other.port} || echo $?
            chit-shim subtask -g api curl -s 127.0.0.1:{local.port} || echo $?"""
        assert host.run("api", script, "--connect", local.port).stdout == "1 2 7\n7\n"
        assert not other.connections
    task = host.records("connection")[-1]["task"]
    log = host.chit("audit", "log", "--task", task).stdout
    assert log.count(f"to the host's port {local.port} (not judged)") == 2
    assert f"connecting to port {local.port}" in log
    page = scratch(host.uid) / "report.html"
    host.chit("audit", "report", "--task", task, "--output", page)
    assert '"connections":2' in page.read_text()


def test_connect_takes_a_low_port_and_a_dead_one_fails(host):
    done = host.run([], "curl -s 127.0.0.1:81 || echo $?", "--connect", 81)
    assert done.stdout in ("7\n", "55\n", "56\n") and host.records("connection", port=81)


def test_both_end_with_the_task_while_the_command_runs_on(host):
    published = free_port()
    with running(host, ["--publish", published], ECHO, "127.0.0.1", published) as (sandbox, task):
        with dial(published) as peer:
            peer.sendall(b"hi")
            assert peer.recv(2) == b"hi"
            sandbox.send_signal(signal.SIGSTOP)
            host.chit("task", "end", task)
            assert peer.recv(1) == b""
        wait_for(lambda: is_refused(published), "the port to close")
        sandbox.send_signal(signal.SIGCONT)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        with running(host, ["--connect", port], CLIENT, port) as (sandbox, task):
            print("connect", file=sandbox.stdin, flush=True)
            with server.accept()[0] as peer:
                peer.sendall(b"hello")
                assert sandbox.stdout.readline() == "hello\n"
                host.chit("task", "end", task)
                assert [converse(sandbox, step) for step in ("read", "connect")] == ["closed"] * 2
        assert len(host.records("connection", task=task)) == 1


def test_a_connection_waits_for_its_record_while_the_broker_is_away(broker):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        with running(broker, ["--connect", port], CLIENT, port) as (sandbox, task):
            broker.stop()
            print("connect", file=sandbox.stdin, flush=True)
            server.settimeout(0.5)
            with pytest.raises(TimeoutError):
                server.accept()
            broker.start()
            server.settimeout(DEADLINE)
            server.accept()[0].close()
            assert len(broker.records("connection", task=task)) == 1


def test_a_profile_names_ports(broker, local):
    port = free_port()
    (broker.home / "profiles").mkdir(exist_ok=True)
    profile = {"connect": [local.port], "publish": [f"{port}:3000"]}
    (broker.home / "profiles/dev.json").write_text(json.dumps(profile))
    script = f"curl -sS localhost:{local.port}"
    assert broker.run([], script, "-p", "dev", "--connect", local.port).stdout == "ok"
    (created,) = broker.records("task.create")
    assert (created["connect"], created["publish"]) == ([local.port], [port])


def test_bad_ports_are_refused_before_there_is_a_task(broker, local):
    for flags, words in [
        (["--publish", "0"], "not a port"),
        (["--publish", "65536"], "not a port"),
        (["--publish", "0.0.0.0:80:80"], "not a port"),
        (["--publish", "3000:"], "not a port"),
        (["--connect", "3000:3001"], "not a port"),
        (["--publish", "3000", "--connect", "3000"], "named twice"),
        (["--publish", "3001:3000", "--connect", "3000"], "named twice"),
        (["--publish", "3000:1", "--publish", "3000:2"], "named twice"),
        (["--publish", local.port], "in use"),
    ]:
        done = broker.run([], "echo ran", *flags, check=1 if words == "in use" else 2)
        assert not done.stdout and words in done.stderr, flags
    assert not broker.records("task.create")


def test_the_route_checks_its_body_and_the_tasks_rate(broker):
    target = f"/v1/tasks/{broker.task(rate=1).id}/connections"
    good = {"via": "connect", "port": 1, "inside": 1}
    for bad in ({}, {**good, "via": "x"}, {**good, "port": 65536}, {**good, "judged": True}):
        assert broker.api("POST", target, bad).status == 400
    assert any(broker.api("POST", target, good).status == 429 for _ in range(200))
    assert broker.api("POST", "/v1/tasks", {"connect": ["80"]}).status == 400


def test_a_launcher_gains_nothing_of_the_brokers(make_broker, local):
    need_root()
    launcher = 41002
    roles = {"launchers": [{"users": [launcher], "templates": ["ci-*"]}]}
    broker = make_broker(uid=41000, config={"roles": roles})
    local.route("/", lambda request: (200, {}, owner_of(request.handler.client_address[1])))
    done = broker.run([], f"curl -sS 127.0.0.1:{local.port}", "--connect", local.port, uid=launcher)
    assert done.stdout == str(launcher) and broker.records("connection", uid=launcher)
    assert "cannot publish" in broker.run([], "true", "--publish", 81, uid=launcher, check=1).stderr


def owner_of(port):
    """The uid of the socket that has this local port."""
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table]
    return next(row[7] for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "01")


def test_says_when_nothing_listens_and_leaves_the_sandboxs_own_name_alone(host):
    port = free_port()
    script = f"! curl -s localhost:{port}; ! curl -s http://$(hostname):{port}"
    said = host.run([], script, "--connect", port).stderr
    assert said.count(f"chit: nothing listens on port {port} of the host") == 1
    assert "0 refusals" in said
