"""What comes back: masking, streams, cuts, redirects and WebSockets."""

import contextlib
import gzip
import http.client
import os
import queue
import socket
import socketserver
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Authority, Origin, free_port, need_root, run, wait_for
from harness.process import DEADLINE
from harness.frames import UPGRADE, consent, frame, read_message
from harness.proxy import SECRET, STARS, is_closed, prepare, splice, template, tunnel

API = "https://api.test"


@pytest.fixture(scope="module")
def plain():
    with Origin() as server:
        yield server


@pytest.fixture(scope="module")
def gate(make_shared_broker, plain):
    with Origin(Authority()) as stranger:
        hosts = {"stranger.test": stranger, "down.test": free_port(), "plain.test:80": plain}
        sockets = {"http": "GET", "path": "/**", "websocket": True}
        yield prepare(
            make_shared_broker(hosts=hosts),
            template("follow", follow=["https://cdn.test"]),
            template("socket", sockets),
            template("plain-socket", sockets, origin="http://plain.test", plaintext=True),
            template("ask", approval="use"),
            template("stranger", secret=None, origin="https://stranger.test"),
            template("down", secret=None, origin="https://down.test"),
        )


@pytest.fixture
def task(gate):
    return gate.task("api")


class Feed:
    """A reply whose pieces the test hands over one by one."""

    def __init__(self, origin, headers=None):
        self.pieces = queue.Queue()
        origin.route("/feed", lambda _: (200, headers or {}, iter(self.pieces.get, None)))

    @contextlib.contextmanager
    def open(self, task, headers=None):
        with task.connect("api.test") as connection:
            connection.request("GET", "/feed", headers=headers or {})
            try:
                yield connection.getresponse()
            finally:
                self.pieces.put(None)


def result_of(task):
    (result,) = task.broker.wait_records("result", task=task.id)
    return result


def test_an_echoed_secret_is_masked_and_cookies_are_dropped(task, origin):
    def echo(request):
        sent = request.headers["Authorization"]
        headers = {"X-Echo": sent, SECRET: "1", "Set-Cookie": "a=b", "X-None": "", "X-Tab": "a\tb"}
        return 200, headers, f"got {sent}, then {SECRET[:9]}"

    origin.route("/echo", echo)
    said = task.exec("curl", "-sSi", f"{API}/echo").stdout
    assert f"X-Echo: Bearer {STARS}\r\n" in said and "X-None:" in said and "X-Tab: a b" in said
    assert said.endswith(f"got Bearer {STARS}, then {SECRET[:9]}")
    assert SECRET not in said and "Set-Cookie" not in said
    assert (result_of(task)["status"], result_of(task)["bytes_down"]) == (200, 63)


@pytest.mark.parametrize(
    "coding, compress",
    [
        ("identity", bytes),
        ("gzip", lambda text: gzip.compress(text[:20]) + gzip.compress(text[20:])),
        ("deflate", zlib.compress),
    ],
)
def test_masking_crosses_chunks_and_compression(task, origin, coding, compress):
    wire = compress(f"one {SECRET}{SECRET} two".encode())
    pieces = (bytes([byte]) for byte in wire)
    origin.route("/coded", (200, {"Content-Encoding": coding}, pieces))
    reply = task.get(f"{API}/coded", headers={"Accept-Encoding": "br, zstd, gzip;q=0.5"})
    assert reply.text == f"one {STARS}{STARS} two"
    assert reply.headers.get("Content-Encoding", "identity") == "identity"
    assert origin.requests[0].headers["Accept-Encoding"] == "gzip"


def serve_ranges(origin, data, most=None):
    """Serves one range of `data` at /file, of at most `most` bytes."""

    def answer(request):
        if "Range" not in request.headers:
            return 200, {}, data
        first, last = request.headers["Range"].lower().removeprefix("bytes=").split("-")
        start = int(first) if first else max(0, len(data) - int(last))
        part = data[start : int(last) + 1 if first and last else None][:most]
        if not part:
            return 416, {"Content-Range": f"bytes */{len(data)}"}, ""
        return 206, {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"}, part

    origin.route("/file", answer)


def test_a_range_ends_although_its_margin_comes_when_the_buffer_is_full(broker, origin):
    broker.add_secret("api", os.urandom(750).hex(), API)  # as long as AWS's session tokens
    broker.apply(template("api"))
    data = os.urandom(1 << 20)
    serve_ranges(origin, data)
    with broker.task("api").connect("api.test") as connection:
        for size in range(128 << 10, 800 << 10, 12301):
            connection.request("GET", "/file", headers={"Range": f"bytes=0-{size - 1}"})
            time.sleep(0.01)
            assert connection.getresponse().read() == data[:size]


def test_ranges_do_not_show_the_secret_in_pieces(task, origin):
    data = os.urandom(200) + SECRET.encode() + os.urandom(300000) + SECRET.encode()
    masked, size = data.replace(SECRET.encode(), STARS.encode()), len(data)
    serve_ranges(origin, data)
    with task.connect("api.test") as connection:

        def get(asked, method="GET"):
            return connection.call(method, "/file", headers={"Range": asked})

        for asked, start, end in [
            ("bytes=0-0", 0, 1),
            ("bytes=0-234", 0, 235),
            ("bytes=235-235", 235, 236),
            ("bytes=200-200", 200, 201),
            ("bytes=201-", 201, size),
            ("bytes=-9", size - 9, size),
            (f"bytes=-{size + 1}", 0, size),
            (f"bytes={size - 1}-{2**63 - 1}", size - 1, size),
        ]:
            reply = get(asked)
            assert (reply.status, reply.body) == (206, masked[start:end]), asked
            assert reply.headers["Content-Range"] == f"bytes {start}-{end - 1}/{size}"
            assert get(asked, "HEAD").headers["Content-Length"] == str(end - start)
        for beyond in (size, size + 1000):
            reply = get(f"bytes={beyond}-")
            assert (reply.status, reply.body) == (416, b"")
            assert reply.headers["Content-Range"] == f"bytes */{size}"
        for odd in ("bytes=0-209,210-299", "Bytes=201-", "bytes=201 -", "bytes=9-1"):
            assert get(odd).body == masked

        serve_ranges(origin, data, most=800)
        reply = get("bytes=0-")
        assert reply.body and masked.startswith(reply.body)
        serve_ranges(origin, data, most=20)
        assert get("bytes=2600-").error == "upstream_failed"


@pytest.mark.parametrize(
    "head",
    [
        b"200 OK\r\nContent-Encoding: br",
        b"200 OK\r\nContent-Encoding: gzip\r\nContent-Encoding: gzip",
        b"200 OK\r\nContent-Encoding: gzip",
        b"200 OK\r\nTransfer-Encoding: gzip",
        b"200 OK\r\nX-Large: " + b"a" * 30000,
        b"200 OK\r\nBad Name: 1",
        b"101 Switching Protocols\r\nUpgrade: h2c",
    ],
    ids=lambda head: head[:40].decode(),
)
def test_a_reply_that_cannot_be_searched_is_withheld(task, origin, head):
    def answer(request):
        request.handler.wfile.write(b"HTTP/1.1 %b\r\n\r\n%b" % (head, SECRET.encode()))

    origin.route("/odd", answer)
    reply = task.get(f"{API}/odd")
    assert (reply.status, reply.error) == (502, "upstream_failed")
    assert SECRET not in reply.text and result_of(task)["error"]


@pytest.mark.parametrize("compressed", [False, True])
def test_events_arrive_as_they_are_sent(task, origin, compressed):
    feed = Feed(origin, {"Content-Encoding": "deflate"} if compressed else {})
    packer = zlib.compressobj()
    with feed.open(task) as response:
        for sent, expected in [
            ("data: one\n\n", "data: one\n\n"),
            (f"id: 2\ndata: {SECRET[:12]}", "id: 2\n"),
            (f"{SECRET[12:]}\n\n", f"data: {STARS}\n\n"),
            ('{"line": 1}\n{"line"', '{"line": 1}\n'),
            (": 2}\nCounting: 10%\r", '{"line": 2}\nCounting: 10%\r'),
        ]:
            data = sent.encode()
            feed.pieces.put(
                packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH) if compressed else data
            )
            assert response.read(len(expected)).decode() == expected


@pytest.mark.long
def test_ten_minutes_of_silence_and_minutes_of_waiting(gate, task, origin):
    feed, asking = Feed(origin), gate.task("ask")

    def late(_):
        time.sleep(610)
        return 200, {}, "late"

    def curl(task, *args):
        return task.exec("curl", "-sS", *args, timeout=900).stdout

    origin.route("/late", late)
    with feed.open(task) as response, ThreadPoolExecutor() as pool:
        headless = pool.submit(curl, task, f"{API}/late")
        approved = pool.submit(curl, asking, "-d", "a=b", f"{API}/x")
        time.sleep(240)
        gate.chit("approval", "allow", gate.json("approval", "list")[0]["id"])
        assert (approved.result(), headless.result()) == ("ok", "late")
        feed.pieces.put(b"data: still here\n\n")
        assert response.read(18) == b"data: still here\n\n"


@pytest.mark.parametrize("replied", [False, True])
def test_a_hang_up_cancels_the_upstream_request(task, origin, replied):
    closed = threading.Event()

    def hang(request):
        if replied:
            request.handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
        is_closed(request.handler.connection)
        closed.set()

    origin.route("/hang", hang)
    with tunnel(task) as sock:
        sock.sendall(b"GET /hang HTTP/1.1\r\nHost: api.test\r\n\r\n")
        wait_for(lambda: origin.requests)
        assert not replied or sock.recv(100)
    assert closed.wait(DEADLINE)
    assert result_of(task)["error"] == "the client hung up"


def test_an_upload_waits_for_approval_and_a_hang_up_withdraws_it(gate, origin):
    task, body = gate.task("ask"), os.urandom(2 << 20)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(task.request, "PUT", f"{API}/x", body=body)
        (asked,) = gate.wait_records("approval.request", task=task.id)
        assert origin.requests == []
        gate.chit("approval", "allow", asked["approval"])
        assert reply.result().status == 200
    with tunnel(task) as sock:
        sock.sendall(b"GET /x HTTP/1.1\r\nHost: api.test\r\n\r\n")
        gate.wait_records("approval.request", 2, task=task.id)
    gate.wait_records("approval.cancel", task=task.id)
    assert [request.body for request in origin.requests] == [body]


@pytest.mark.parametrize("headers", [{}, {"Content-Length": 100}], ids=["chunked", "sized"])
@pytest.mark.parametrize("ending", ["lease", "grant", "task"])
def test_revocation_cuts_a_stream_visibly(gate, task, origin, ending, headers):
    feed, lease = Feed(origin, headers), task.lease()
    with feed.open(task, {"Authorization": f"Bearer {lease['token']}"}) as response:
        feed.pieces.put(b"begun\n")
        assert response.read(6) == b"begun\n"
        if ending == "task":
            task.end()
        else:
            gate.chit(ending, "revoke", lease["id" if ending == "lease" else "grant"])
        with pytest.raises(http.client.IncompleteRead):
            response.read()
    assert result_of(task)["error"]


def test_a_cut_spares_the_streams_of_other_leases(task, origin):
    feed, kept, other = Feed(origin), task.lease(), task.lease()
    with feed.open(task, {"Authorization": f"Bearer {kept['token']}"}) as response:
        assert task.api("DELETE", f"/v1/leases/{other['id']}").status == 200
        feed.pieces.put(b"goes on")
        feed.pieces.put(None)
        assert response.read() == b"goes on"


def test_a_stream_that_the_upstream_cuts_does_not_look_complete(task, origin):
    begun = threading.Event()

    def cut(request):
        request.handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        request.handler.wfile.write(b"10\r\nbegun\n%b\r\n" % SECRET[:10].encode())
        begun.wait(DEADLINE)

    origin.route("/cut", cut)
    with task.connect("api.test") as connection:
        connection.request("GET", "/cut")
        response = connection.getresponse()
        assert response.read(6) == b"begun\n"
        begun.set()
        with pytest.raises(http.client.IncompleteRead) as cut_short:
            response.read()
    assert cut_short.value.partial == b"" and result_of(task)["error"]


def test_a_drain_lets_a_stream_finish(make_broker, origin):
    broker, feed = prepare(make_broker()), Feed(origin)
    task = broker.task("api")
    with feed.open(task) as response, tunnel(task) as idle, ThreadPoolExecutor() as pool:
        idle.sendall(b"GET /x HTTP/1.1\r\nHost: api.test\r\n\r\n")
        wait_for(lambda: task.records("result"))
        stopped = pool.submit(broker.stop)
        assert is_closed(idle)
        feed.pieces.put(b"the end")
        feed.pieces.put(None)
        assert response.read() == b"the end"
        stopped.result()
    assert [result.get("error") for result in task.records("result")] == [None, None]


def test_an_early_answer_to_an_upload_reaches_the_client(task, origin):
    origin.route("/full", (413, {"Connection": "close"}, "no room"), stream=True)
    reply = task.request("PUT", f"{API}/full", body=bytes(8 << 20))
    assert reply.status in (413, 502)  # the server's reset may overtake its answer


def test_replies_without_a_body_keep_the_connection_in_step(task, origin):
    origin.route("/same", (304, {"ETag": "x"}, ""))
    origin.route("/chunked", lambda _: (200, {}, iter([b"body"])))
    with task.connect("api.test") as connection:
        assert connection.call("GET", "/same").status == 304
        assert "Content-Length" not in connection.call("HEAD", "/chunked").headers
        assert connection.call("GET", "/chunked").text == "body"


@pytest.mark.parametrize(
    "grant, cause", [("stranger", "certificate"), ("down", "Connection refused")]
)
def test_an_upstream_that_fails_is_named(gate, grant, cause):
    task = gate.task(grant)
    reply = task.request("POST", f"https://{grant}.test/x", body=bytes(1 << 20))
    assert reply.status == 502 and cause in reply.json["message"]
    assert cause in result_of(task)["error"]


def test_a_redirect_opens_just_the_url_that_it_names(gate, task, origin):
    asset = "https://cdn.test/a%2Fb/~file?sig=a%2Bb"
    origin.route("/release", (302, {"Location": asset}, ""))
    origin.route("/away", (302, {"Location": "https://other.test/x"}, ""))
    follows = gate.task("follow")
    assert follows.get(asset).error
    assert follows.exec("curl", "-sSL", f"{API}/release").stdout == "ok"
    seen = origin.requests[-1]
    assert f"https://{seen.host}{seen.target}" == asset and "Authorization" not in seen.headers
    use = follows.records("use")[-1]
    assert use["rule"] == "follow"

    origin.forget()
    assert follows.request("PUT", asset).error and follows.get(f"{asset}&more").error
    assert follows.get(f"{API}/away").status == task.get(f"{API}/release").status == 302
    assert follows.get("https://other.test/x").error and task.get(asset).error
    assert follows.api("DELETE", f"/v1/leases/{use['lease']}").status == 200
    assert follows.get(asset).error
    assert {request.host for request in origin.requests} == {"api.test"}


def test_a_followed_name_may_not_lead_to_this_machine(gate, origin):
    local = f"https://localhost:{origin.port}"
    gate.apply(template("near", follow=[local]))
    origin.route("/near", (302, {"Location": f"{local}/x"}, ""))
    task = gate.task("near")
    assert task.get(f"{API}/near").status == 302
    reply = task.get(f"{local}/x")
    assert reply.status == 403 and "private or link-local" in reply.json["message"]
    assert origin.connections == 1 and task.records("deny")


class Resolver(socketserver.BaseRequestHandler):
    """A name server for which every name is 127.0.0.1."""

    def handle(self):
        query, sock = self.request
        question = query[12 : query.index(b"\0", 12) + 5]
        is_a = question.endswith(b"\0\1\0\1")
        record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4\x7f\0\0\1" if is_a else b""
        head = query[:2] + b"\x81\x80\0\1\0" + bytes([is_a]) + bytes(4)
        sock.sendto(head + question + record, self.client_address)


def test_dns_works_confined_and_a_wildcard_stays_off_this_machine(make_broker, origin, tmp_path):
    need_root()
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.77\n")
    mount = f'mount --bind {tmp_path}/resolv.conf /etc/resolv.conf && exec "$@"'
    broker = make_broker(start=False).start("unshare", "--mount", "sh", "-c", mount, "sh")
    named = f"https://a.names.test:{origin.port}"
    broker.apply(
        template("named", secret=None, origin=named),
        template("wild", secret=None, origin=named.replace("//a.", "//*.")),
    )
    with socketserver.UDPServer(("127.0.0.77", 53), Resolver) as resolver:
        threading.Thread(target=resolver.serve_forever, args=(0.02,), daemon=True).start()
        replies = [broker.task(grant).get(f"{named}/x") for grant in ("named", "wild")]
        resolver.shutdown()
    assert replies[0].text == "ok" and "private or link-local" in replies[1].text
    assert origin.connections == 1


def test_a_busy_gateway_follows_resolver_files_that_are_replaced(make_broker, origin, tmp_path):
    """As a VPN does it: a new file takes the old one's name. This /etc is a private overlay."""
    need_root()
    layers = f"lowerdir=/etc,upperdir={tmp_path}/upper,workdir={tmp_path}/work"
    mount = f"""mount -t tmpfs none {tmp_path}; mkdir {tmp_path}/upper {tmp_path}/work
        mount -t overlay -o {layers} none /etc
        rm -f /etc/resolv.conf; echo nameserver 127.0.0.78 >/etc/resolv.conf; exec "$@"
    """
    broker = make_broker(start=False).start("unshare", "--mount", "sh", "-ec", mount, "sh")
    urls = {name: f"https://{name}.names.test:{origin.port}" for name in ("old", "dns", "hosts")}
    prepare(broker, *(template(name, secret=None, origin=url) for name, url in urls.items()))
    task, feed = broker.task("api", *urls), Feed(origin)

    def replace(name, text):
        script = f'echo "$0" >/etc/new && mv /etc/new /etc/{name}'
        run("nsenter", "--target", broker.pid, "--mount", "sh", "-c", script, text)

    with socketserver.UDPServer(("127.0.0.77", 53), Resolver) as server, feed.open(task) as stream:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        gateways = broker.gateways()
        assert "resolve" in task.get(f"{urls['old']}/x").json["message"]
        replace("hosts", "127.0.0.1 hosts.names.test")
        assert task.get(f"{urls['hosts']}/x").text == "ok"
        replace("resolv.conf", "nameserver 127.0.0.77")
        assert task.get(f"{urls['dns']}/x").text == "ok"
        feed.pieces.put(b"goes on\n")
        assert stream.read(8) == b"goes on\n" and broker.gateways() == gateways
        server.shutdown()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_company_proxy_carries_the_requests(make_broker, ca, origin, scheme):
    asked = []

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            sock = self.request
            if scheme == "https":
                sock = ca.server_context().wrap_socket(sock, server_side=True)
            with sock, socket.create_connection(("127.0.0.1", origin.port)) as upstream:
                asked.append(sock.recv(4096).decode())
                sock.sendall(b"HTTP/1.1 200 OK\r\nX-Proxy: 1\r\n\r\n")
                splice(sock, upstream)

    origin.route("/once", (200, {"Connection": "close"}, "through"))
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        broker = make_broker(config={"proxy": f"{scheme}://127.0.0.1:{proxy.server_address[1]}"})
        broker.add_secret("api", SECRET, "https://far.test")
        broker.apply(template("far", origin="https://far.test"))
        reply = broker.task("far").get("https://far.test/once")
    assert reply.text == "through" and "X-Proxy" not in reply.headers
    assert asked[0].startswith("CONNECT far.test:443 ") and SECRET not in asked[0]
    assert origin.requests[0].headers["Authorization"] == f"Bearer {SECRET}"


def serve_websocket(request):
    sent, send = request.headers["Authorization"].encode(), request.handler.wfile.write
    send(consent(request) + frame(0x01, sent[:20]))
    send(frame(0x80, sent[20:]))
    while request.handler.rfile.peek(1) and (message := read_message(request.handler.rfile)):
        send(frame(0x82, message))


@pytest.mark.parametrize("ending", ["client", "server", "lease", "task"])
@pytest.mark.parametrize("secure", [True, False])
def test_websockets_are_masked_and_end(gate, origin, plain, secure, ending):
    server, task = (origin, gate.task("socket")) if secure else (plain, gate.task("plain-socket"))
    server.route("/ws", serve_websocket)
    with task.connect("api.test" if secure else None) as connection:
        connection.request("GET", "/ws" if secure else "http://plain.test/ws", headers=UPGRADE)
        with connection.sock.makefile("rb") as stream:
            head = b"".join(iter(stream.readline, b"\r\n"))
            assert head.startswith(b"HTTP/1.1 101") and b"Sec-WebSocket-Accept" in head
            assert "Sec-WebSocket-Extensions" not in server.requests[0].headers
            assert read_message(stream).decode() == f"Bearer {STARS}"
            for message in [b"ends like " + SECRET[:5].encode(), os.urandom(1 << 20)]:
                connection.sock.sendall(frame(0x82, message, 0x80))
                assert read_message(stream) == message
            if ending == "server":
                connection.sock.sendall(frame(0x82, b"", 0x80))
            elif ending == "lease":
                gate.chit("lease", "revoke", task.records("use")[0]["lease"])
            elif ending == "task":
                task.end()
            assert ending == "client" or is_closed(connection.sock)
    assert ("error" in result_of(task)) == (ending in ("lease", "task"))


def test_a_websocket_needs_its_rule_and_the_servers_consent(gate, task, origin):
    assert task.get(f"{API}/x", headers=UPGRADE).error == "out_of_scope"
    assert origin.requests == []
    origin.route("/no", (426, {}, "not here"))
    assert gate.task("socket").get(f"{API}/x", headers=UPGRADE).text == "ok"
    assert gate.task("socket").get(f"{API}/no", headers=UPGRADE).text == "not here"
