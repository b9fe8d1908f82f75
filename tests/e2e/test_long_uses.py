"""Uses that outlast their lease or their task, and callers who are not the task."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import websocket

from harness import NOBODY, need_root, run, wait_for
from harness.frames import consent, frame
from harness.proxy import gateway_of, prepare, template, tunnel

SOCKET = {"http": "GET", "path": "/ws", "websocket": True}
CLOSE = websocket.ABNF.OPCODE_CLOSE


@pytest.fixture(scope="module")
def broker(shared_broker):
    return prepare(
        shared_broker,
        template("socket", SOCKET, ttl="1s"),
        template("twice", SOCKET, ttl="1s", max_uses=2),
        template("each", SOCKET, ttl="1s", approval="use"),
        template("no-sockets", {"http": "GET", "path": "/x"}, deny=[SOCKET]),
    )


@pytest.fixture
def heard(origin):
    """What an echo server at /ws has received."""
    messages = []

    def serve(request):
        source, send = request.handler.rfile, request.handler.wfile.write
        send(consent(request))
        frames = websocket.frame_buffer(source.read, True)
        while source.peek(1):
            messages.append(frames.recv_frame().data)
            send(frame(0x81, messages[-1]))

    origin.route("/ws", serve)
    return messages


def connect(task, token=None):
    header = {"Authorization": f"Bearer {token}"} if token else {}
    return websocket.create_connection(
        "wss://api.test/ws", socket=tunnel(task), header=header, timeout=30
    )


def echo_until_closed(client):
    """Returns the code and the reason of the close frame."""
    while True:
        time.sleep(0.05)
        try:
            client.send("ping")
        except OSError:
            pass
        message = client.recv_frame()
        if message.opcode == CLOSE:
            return int.from_bytes(message.data[:2], "big"), message.data[2:].decode()


def test_a_websocket_goes_on_under_automatic_leases(broker, heard):
    task, count = broker.task("socket"), 0
    client = connect(task)
    while len(task.records("use")) < 3:
        count += 1
        client.send(f"{count:08}")
        assert client.recv() == f"{count:08}"
    client.shutdown()

    first, second, third = task.records("use")[:3]
    assert (second["continues"], third["continues"]) == (first["seq"], second["seq"])
    assert len({use["lease"] for use in (first, second, third)}) == 3
    results = broker.wait_records("result", len(task.records("use")), task=task.id)
    assert all(result["status"] == 101 and "error" not in result for result in results)
    assert sum(result["bytes_up"] for result in results) == count * len("HDMASK00000000")


def test_a_websocket_ends_with_its_token_even_when_idle(broker, heard):
    task = broker.task("socket")
    lease = task.lease()
    message = connect(task, lease["token"]).recv_frame()
    assert message.opcode == CLOSE and f"{lease['id']} has expired" in message.data[2:].decode()
    assert [deny["code"] for deny in task.records("deny")] == ["token_expired"]
    assert "expired" in broker.wait_records("result", task=task.id)[0]["error"]


def test_a_websocket_ends_when_its_uses_are_spent(broker, heard):
    task = broker.task("twice")
    code, reason = echo_until_closed(connect(task))
    assert code == 1008 and "has spent all its 2 uses" in reason
    assert len(task.records("use")) == 2


def test_a_websocket_meets_a_later_deny_rule(broker, heard):
    task = broker.task("socket")
    client = connect(task)
    broker.chit("grant", "add", task.id, "no-sockets")
    assert "deny[0] of no-sockets" in echo_until_closed(client)[1]


def test_nothing_passes_while_a_websocket_awaits_its_approval(broker, heard):
    def pending():
        return wait_for(lambda: broker.api("GET", "/v1/approvals").json, "an approval")[0]["id"]

    task = broker.task("each")
    with ThreadPoolExecutor() as pool:
        opening = pool.submit(connect, task)
        broker.chit("approval", "allow", pending())
        client = opening.result()
    second = pending()
    client.send("held")
    time.sleep(0.2)
    assert heard == []
    broker.chit("approval", "allow", second)
    assert client.recv() == "held"

    third = pending()
    client.send("never")
    broker.chit("approval", "deny", third)
    assert client.recv_frame().opcode == CLOSE and heard == [b"held"]


@pytest.mark.parametrize("ending", ["task end", "gateway killed"])
def test_a_cut_upload_is_not_recorded_as_empty(broker, origin, ending):
    origin.route("/up", lambda request: (200, {}, b"".join(request.blocks())), stream=True)
    task, size = broker.task("api"), 18 << 20
    gateway = gateway_of(broker, task)
    with tunnel(task) as sock:
        sock.sendall(
            b"PUT /up HTTP/1.1\r\nHost: api.test\r\nContent-Length: %d\r\n\r\n" % (2 * size)
        )
        sock.sendall(bytes(size))
        wait_for(lambda: origin.requests and origin.requests[0].size > size * 0.95, "the upload")
        task.end() if ending == "task end" else os.kill(gateway, signal.SIGKILL)
        (result,) = broker.wait_records("result", task=task.id)
    assert not {"status", "bytes_up", "bytes_down"} & set(result) and result["error"]
    assert size * 0.9 < result["at_least"]["bytes_up"] <= size


def test_another_user_spends_nothing_of_the_task(broker):
    need_root()
    task, calls = broker.task("api", rate=1), 100
    urls = ["http://chit/v1/grants"] * calls
    said = run("curl", "-sS", "--unix-socket", task.socket, *urls, uid=NOBODY).stdout
    assert said.count(f'"detail":"uid {NOBODY} may not') == calls
    assert task.api("GET", "/v1/why").json == {"refusal": None}

    wait_for(lambda: sum(r.get("count", 1) for r in task.records("deny")) == calls, "the count")
    denies = task.records("deny")
    assert len(denies) < calls / 2
    assert {(r["uid"], r["peer_uid"], r["code"]) for r in denies} == {(NOBODY, NOBODY, "forbidden")}
    task.end()
    assert task.records("task.end")[0]["refusals"] == 0
