"""A restart fails no new request, and ending access works while the broker drains."""

import contextlib
import http.client
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import NOBODY, children, wait_for
from harness.agent import Agent
from harness.client import connect_unix
from harness.github import APP_ID, GitHub
from harness.vendor import PKCS1, pem, rsa_key
from harness.process import DEADLINE
from harness.proxy import prepare, template
from harness.sandbox import stock

# http.client never repeats a request, and neither it nor curl repeats a PUT that may have arrived.
KEEP_ALIVE = """
import http.client, os, time
port = int(os.environ["HTTPS_PROXY"].rpartition(":")[2])
connection = http.client.HTTPSConnection("127.0.0.1", port)
connection.set_tunnel("api.test")
while not os.path.exists("done"):
    connection.request("PUT", "/v1/python", b"data")
    reply = connection.getresponse()
    assert (reply.status, reply.read()) == (200, b"ok")
    time.sleep(0.005)
"""
CLIENTS = """
again() { while [ ! -e done ]; do "$@" >/dev/null || echo "failed: $*"; done; }
echo $CHIT_TASK
read _
again curl -fsS -X PUT https://api.test/v1/curl &
again curl -fsS 'https://api.test/v1/many?[1-20]' &
again git ls-remote https://forge.test/acme/app.git &
again chit-shim token api &
again /usr/bin/python3 keep_alive.py &
wait
"""


class Stream:
    """A reply that has begun, and ends when the test says so."""

    def __init__(self, origin):
        self.release = threading.Event()
        origin.route("/v1/stream", lambda _: (200, {}, self._pieces()))

    def _pieces(self):
        yield b"first "
        self.release.wait(DEADLINE)
        yield b"last"

    @contextlib.contextmanager
    def open(self, task, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with task.connect("api.test") as connection:
            connection.request("GET", "/v1/stream", headers=headers)
            try:
                yield connection.getresponse()
            finally:
                self.release.set()


def is_stopping(broker):
    return broker.api("GET", "/v1/status").json["stopping"]


@contextlib.contextmanager
def busy_agent(broker, forge, origin):
    """Yields a function that waits until each client has made further requests."""

    def counts():
        paths = [request.path for request in list(origin.requests)]
        return [len(forge.requests), *map(paths.count, ["/v1/curl", "/v1/many", "/v1/python"])]

    def progress():
        before = counts()
        wait_for(lambda: all(now > then + 2 for now, then in zip(counts(), before)), "each client")

    forge.create("acme/app")
    with Agent(broker, CLIENTS, ["api", "push:repo=acme/app"]) as agent:
        (agent.work / "keep_alive.py").write_text(KEEP_ALIVE)
        agent.process.stdin.write("go\n")
        agent.process.stdin.flush()
        progress()
        yield progress
        (agent.work / "done").touch()
        assert agent.finish() == "", agent.said
    assert " 0 refusals" in agent.said


def test_stop_and_any_command_fail_no_request(make_broker, forge, origin):
    uid = NOBODY if os.geteuid() == 0 else None
    broker = stock(make_broker(start=False, uid=uid).on_demand(), forge)
    with busy_agent(broker, forge, origin) as progress:
        for _ in range(3):
            broker.chit("stop")
            broker.chit("task", "list")
            progress()
    assert len(broker.records("broker.start")) == 4


def test_sigterm_and_serve_fail_no_request_while_a_transfer_holds_the_drain(broker, forge, origin):
    stream = Stream(origin)
    task = stock(broker, forge).task("api")
    serve = ["serve", "--key-file", broker.key_file, *broker.flags]
    with busy_agent(broker, forge, origin) as progress, stream.open(task) as response:
        with broker.process as old, broker.log_file.open("a") as log:
            old.terminate()
            broker.process = broker.spawn(*serve, stdout=log, stderr=log)
            wait_for(lambda: is_stopping(broker) and len(children(old.pid)) == 1, "the drain")
            assert broker.process.poll() is None
            stream.release.set()
            assert response.read() == b"first last"
            assert old.wait(DEADLINE) == 0
        progress()
        assert broker.json("status")["pid"] == broker.pid


@pytest.mark.long
def test_requests_outwait_a_drain_that_runs_to_its_limit(make_broker, forge, origin):
    broker = stock(make_broker(start=False).on_demand(), forge)
    with busy_agent(broker, forge, origin) as progress:
        with Stream(origin).open(broker.task("api")) as response:
            broker.chit("stop")
            pytest.raises((http.client.HTTPException, OSError), response.read)
        broker.chit("task", "list")
        progress()


def test_connections_in_the_listen_queue_are_served(broker, forge):
    cold, warm = stock(broker, forge).task("api"), broker.task("api")
    assert warm.api("GET", "/v1/grants").status == 200
    [gateway] = broker.gateways()
    with contextlib.ExitStack() as stack:
        for pid in broker.pid, gateway:
            os.kill(pid, signal.SIGSTOP)
        broker.process.terminate()
        queued = [stack.enter_context(task.connect()) for task in [cold, warm] * 50]
        for connection in queued:
            connection.request("GET", "/v1/grants")
        os.kill(broker.pid, signal.SIGCONT)
        wait_for(lambda: is_stopping(broker))
        os.kill(gateway, signal.SIGCONT)
        assert [connection.getresponse().status for connection in queued] == [200] * 100
    assert broker.process.wait(DEADLINE) == 0


def test_commands_during_the_drain(make_broker, forge, origin):
    broker, stream = stock(make_broker(start=False).on_demand(), forge), Stream(origin)
    task = broker.task("api")
    with ThreadPoolExecutor() as pool, stream.open(task) as response:
        stops = [pool.submit(broker.chit, "stop")]
        wait_for(lambda: is_stopping(broker))
        stops.append(pool.submit(broker.chit, "stop"))
        ran = pool.submit(broker.run, "api", "curl -fsS https://api.test/v1/a")
        assert "the broker is stopping" in broker.chit("status", check=1).stdout
        assert broker.api("POST", "/v1/tasks", {"grants": ["api"]}).status == 503
        pytest.raises(FileNotFoundError, connect_unix, task.socket)
        assert [row["id"] for row in broker.json("task", "list")] == [task.id]
        assert not any(command.done() for command in [*stops, ran])
        stream.release.set()
        assert response.read() == b"first last"
        assert all("has stopped" in stop.result().stderr for stop in stops)
        assert ran.result().stdout == "ok"


@pytest.mark.parametrize("how", ["task end", "lease revoke"])
def test_ending_access_cuts_the_transfer_that_holds_the_drain(broker, forge, origin, how):
    task = stock(broker, forge).task("api")
    lease = task.lease()
    with Stream(origin).open(task, lease["token"]) as response:
        broker.process.terminate()
        wait_for(lambda: is_stopping(broker))
        broker.chit(*how.split(), task.id if how == "task end" else lease["id"])
        pytest.raises((http.client.HTTPException, OSError), response.read)
    assert broker.process.wait(DEADLINE) == 0
    assert "the broker stopped" not in task.records("result")[0]["error"]
    assert task.records("revoke", lease=lease["id"])
    assert len(broker.records("broker.start")) == 1


def test_a_minted_token_is_revoked_upstream_during_the_drain(ca, make_broker, forge, origin):
    with GitHub(ca) as github:
        broker = stock(make_broker({"api.github.com": github}), forge)
        origins = "https://github.com", "https://api.github.com"
        key = pem(rsa_key(), PKCS1)
        broker.add_secret("github", key, *origins, kind="github-app", app_id=APP_ID)
        task = broker.task("api", "github-read:repo=acme/app")
        task.get("https://api.github.com/repos/acme/app")
        with Stream(origin).open(task):
            broker.process.terminate()
            wait_for(lambda: is_stopping(broker) and github.tokens)
            assert task.end()["usable"] == [] and github.tokens == {}
        assert broker.process.wait(DEADLINE) == 0


def test_urls_that_were_named_before_a_restart_can_be_followed_after_it(broker, origin):
    """As many as a gateway keeps, so that they do not fit into the channel at once."""
    names = [f"https://cdn.test/{number}?{'s' * 500}" for number in range(2000)]
    actions = [{"download": {"href": url, "header": {"X-Key": "supplied"}}} for url in names]
    origin.route("/a.git/info/lfs/*", (200, {}, {"objects": [{"actions": a} for a in actions]}))
    rule = {"git": "fetch", "repo": "a"}
    task = prepare(broker, template("lfs", rule, follow=["https://cdn.test"])).task("lfs")
    url = "https://api.test/a.git/info/lfs/objects/batch"
    assert task.request("POST", url, json={"operation": "download"}).status == 200
    broker.restart()
    broker.restart()
    assert [task.get(name).status for name in (names[0], names[-1])] == [200, 200]
    assert origin.requests[-1].headers["X-Key"] == "supplied"
    assert task.get("https://cdn.test/other").error == "out_of_scope"
    assert task.api("DELETE", f"/v1/leases/{task.records('use')[0]['lease']}").status == 200
    broker.restart()
    assert task.get(names[0]).error == "out_of_scope"
