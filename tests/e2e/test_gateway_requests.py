"""What the gateway lets through, and in what form."""

import contextlib
import json
import random
import re
import socket
import socketserver
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import NOBODY, Origin, run
from harness.client import connect_unix
from harness.proxy import (
    SECRET,
    http_library,
    is_closed,
    keep_connection,
    prepare,
    raw,
    read_reply,
    template,
    tunnel,
)

GET = b"GET /x HTTP/1.1\r\nHost: api.test\r\n"
POST = b"POST /x HTTP/1.1\r\nHost: api.test\r\n"
STRICT = http_library() >= (1, 0)


@pytest.fixture(scope="module")
def plain():
    with Origin() as server:
        yield server


@pytest.fixture(scope="module")
def gate(make_shared_broker, plain, origin):
    broker = make_shared_broker(hosts={"plain.test:80": plain, "127.0.0.9": origin})
    broker.add_secret("keyed", SECRET, "https://other.test", header="X-Own-Key")
    return prepare(
        broker,
        template("plain", origin="http://plain.test", plaintext=True),
        template("keyed", secret="keyed", origin="https://other.test"),
        template("open", secret=None),
        template("address", secret=None, origin="https://127.0.0.9"),
        template("public", deny=[{"http": "GET", "path": "/admin/**"}]),
        template(
            "graph",
            {"graphql": "query", "path": "/graphql", "fields": ["viewer"]},
            unenforced=["repo"],
        ),
    )


@pytest.fixture(scope="module")
def task(gate):
    return gate.task("api", "plain", "keyed")


def target(text):
    return b"GET %b HTTP/1.1\r\nHost: api.test\r\n\r\n" % text


REFUSED = {
    "CRLF escape": (target(b"/a%0d%0aX:1"), "control character"),
    "encoded slash": (target(b"/a%2Fb"), "encoded slash"),
    "encoded dots": (target(b"/a/%2e%2e/b"), "dot segment"),
    "twice encoded": (target(b"/a%252fb"), "doubly encoded"),
    "dot segment": (target(b"/a/../b"), "dot segment"),
    "empty segment": (target(b"/a//b"), "empty segment"),
    "semicolon": (target(b"/a;b"), "';'"),
    "fragment": (target(b"/a?b#c"), "'#'"),
    "asterisk": (target(b"*"), "neither a path nor a URL"),
    "another origin": (target(b"https://other.test/x"), "the tunnel leads to"),
    "user in the URL": (target(b"https://api.test@other.test/x"), "not valid"),
    "method parameter": (target(b"/x?a=1&%5Fmethod=DELETE"), "_method"),
    "Google's method parameter": (target(b"/x?%24httpMethod=DELETE"), "$httpMethod"),
    "long target": (target(b"/" + b"a" * 17000), "over 16384 bytes"),
    "another host": (b"GET /x HTTP/1.1\r\nHost: other.test\r\n\r\n", "names https://other.test"),
    "another port": (b"GET /x HTTP/1.1\r\nHost: api.test:444\r\n\r\n", "api.test:444"),
    "method override": (POST + b"X-HTTP-Method-Override: PUT\r\n\r\n", "could change"),
    "disguised override": (POST + b"X_HTTP_Method_Override: PUT\r\n\r\n", "could change"),
    "dotted override": (POST + b"X.HTTP.Method.Override: PUT\r\n\r\n", "could change"),
    "many headers": (GET + b"X-A: 1\r\n" * 101 + b"\r\n", "more than 100 headers"),
    "large head": (GET + b"X-A: %b\r\n\r\n" % (b"a" * 33000), "over 32768 bytes"),
    "TRACE": (b"TRACE /x HTTP/1.1\r\nHost: api.test\r\n\r\n", "credential back"),
    "nested CONNECT": (
        b"CONNECT other.test:443 HTTP/1.1\r\nHost: other.test\r\n\r\n",
        "first request",
    ),
    "lower-case method": (b"get /x HTTP/1.1\r\nHost: api.test\r\n\r\n", "capitals"),
    "HTTP/1.0": (b"GET /x HTTP/1.0\r\nHost: api.test\r\n\r\n", "only HTTP/1.1"),
    "length and chunks": (
        POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "both Content-Length and Transfer-Encoding",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_gate_refuses_and_records(task, origin, name):
    data, cause = REFUSED[name]
    reply = raw(task, data)
    assert reply.status in (400, 413) and cause in reply.json["message"], reply
    assert reply.json["error"] and reply.json["hint"] and reply.json["code"] == reply.error
    assert cause in task.records("deny")[-1]["reason"]
    assert origin.requests == []


def send_alone(task, data):
    """Sends bytes on a connection of their own, and returns the status, or None for no reply."""
    with tunnel(task) as sock, contextlib.suppress(ConnectionError):
        sock.sendall(data)
        return int(line[9:]) if (line := sock.recv(12)) else None


# The newer libmicrohttpd is, the more of these it refuses before the gate can name their cause.
MALFORMED = {
    "NUL escape": (target(b"/ok%00/rest"), "control character"),
    "bad escape": (target(b"/a%zz"), "percent escape"),
    "two hosts": (GET + b"Host: other.test\r\n\r\n", "Host is repeated"),
    "two lengths": (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "is repeated"),
    "CR in a value": (GET + b"X-A: one\rtwo\r\n\r\n", "control character"),
    "space before the colon": (GET + b"X-A : one\r\n\r\n", "header name"),
    "no host": (b"GET /x HTTP/1.1\r\n\r\n", "no Host"),
    "another coding": (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n", "only transfer coding"),
    "endless length": (POST + b"Content-Length: 18446744073709551615\r\n\r\n", "below 2^63"),
    "list of lengths": (POST + b"Content-Length: 3, 3\r\n\r\nabc", None),
    "signed length": (POST + b"Content-Length: +3\r\n\r\nabc", None),
    "head past the pool": (GET + b"X-A: %b\r\n\r\n" % (b"a" * 70000), None),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_what_the_http_library_may_refuse_is_recorded_too(gate, origin, name):
    (data, cause), task = MALFORMED[name], gate.task("api")
    assert send_alone(task, data) in (400, 413, 431, 501)
    (deny,) = gate.wait_records("deny", task=task.id)
    by_the_library = "not valid HTTP/1.1" in deny["reason"]
    assert by_the_library and (STRICT or not cause) or cause in deny["reason"]
    assert deny["origin"] == "https://api.test" and origin.requests == []


@pytest.mark.parametrize(
    "path, cause, by_the_library", [(b"/a b", "a space", 301), (b"/a\rb", "control character", 400)]
)
def test_a_broken_request_line_goes_nowhere(task, origin, path, cause, by_the_library):
    reply = raw(task, target(path))
    if STRICT:
        assert reply.status == by_the_library
    else:
        assert cause in reply.json["message"] and cause in task.records("deny")[-1]["reason"]
    assert origin.requests == []


CHUNKS = b"\r\n2\r\nab\r\n0\r\n\r\n"
# The bytes, and what the upstream gets under libmicrohttpd 0.9 and 1.0: a path, a body and the
# client's own headers, or None for nothing at all.
PLAIN, CHUNKED = ("/x", b"", {"X-A": "1"}), ("/x", b"ab", {})
UNSEEN = {
    "bare LF": (b"GET /x HTTP/1.1\nHost: api.test\nX-A: 1\n\n", PLAIN, PLAIN),
    "spaces": (GET + b"X-A: 1  \r\n\r\n", PLAIN, PLAIN),
    "NUL value": (GET + b"X-A: 1\0hidden\r\n\r\n", PLAIN, None),
    "NUL target": (b"GET /x\0/rest HTTP/1.1\r\nHost: api.test\r\nX-A: 1\r\n\r\n", PLAIN, None),
    "fold": (GET + b"X-: 1\r\n A\r\n\r\n", PLAIN, ("/x", b"", {"X-": "1   A"})),
    "folded framing": (
        POST + b"Transfer-: chunked\r\n Encoding\r\n" + CHUNKS,
        CHUNKED,
        ("/x", b"", {"Transfer-": "chunked   Encoding"}),
    ),
    "space after chunked": (POST + b"Transfer-Encoding: chunked \r\n" + CHUNKS, None, CHUNKED),
    "trailer": (
        POST + b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\nSudo: a\r\n\r\n",
        CHUNKED,
        CHUNKED,
    ),
}
OWN_HEADERS = {"Host", "Accept-Encoding", "Authorization", "Transfer-Encoding", "Content-Length"}


@pytest.mark.parametrize("name", UNSEEN)
def test_what_cannot_be_seen_is_rebuilt(task, origin, name):
    """libmicrohttpd hides these from the gate, so the upstream gets just what was judged."""
    data, old, new = UNSEEN[name]
    expected = new if STRICT or ("fold" in name and http_library() >= (0, 9, 77)) else old
    assert send_alone(task, data) in ([200] if expected else [400, None])
    assert [
        (seen.target, seen.body, {k: v for k, v in seen.headers.items() if k not in OWN_HEADERS})
        for seen in origin.requests
    ] == ([expected] if expected else [])
    assert not expected or task.records("use")[-1]["action"]["path"] == "/x"


def test_a_request_behind_an_empty_header_name_is_judged_too(gate, origin):
    with tunnel(gate.task("public")) as sock:
        sock.sendall(
            GET + b":\r\nGET /admin HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n"
        )
        replies = b"".join(iter(lambda: sock.recv(65536), b""))
    assert (b"400 Bad Request" if STRICT else b"Chit-Error: out_of_scope") in replies
    assert [request.path for request in origin.requests] == ([] if STRICT else ["/x"])


# One head as RFC 9112 writes it, with no room for a second reading.
STRICT_HEAD = re.compile(
    rb"([A-Z]+) (/[!-~]*) HTTP/1\.1\r\n((?:[-!#$%&'*+.^_`|~\w]+:[\t -~\x80-\xff]*\r\n)+)\r\n"
)


def read_strictly(wire):
    """The (method, path) of each request that one upstream connection carried."""
    while wire:
        head = STRICT_HEAD.match(wire)
        assert head, wire
        fields = [line.lower().split(b":", 1) for line in head[3].split(b"\r\n")[:-1]]
        framing = [v.strip() for k, v in fields if k in (b"content-length", b"transfer-encoding")]
        assert [v for k, v in fields if k == b"host"] == [b" plain.test"] and len(framing) < 2, wire
        assert b"sudo" not in dict(fields), wire
        yield head[1].decode(), head[2].partition(b"?")[0].decode()
        wire = wire[head.end() :]
        if framing != [b"chunked"]:
            wire = wire[int(framing[0]) if framing else 0 :]
        while framing == [b"chunked"] and wire:  # a request that was cut has no last chunk
            size = re.match(rb"([0-9a-f]+)\r\n", wire)
            assert size, wire
            wire = wire[size.end() + int(size[1], 16) + 2 :]
            framing = framing if int(size[1], 16) else []


class Tap(socketserver.BaseRequestHandler):
    """Keeps the bytes of each connection, and never answers, so none is used twice."""

    def handle(self):
        wire = bytearray()
        self.server.wires.append(wire)
        with contextlib.suppress(OSError):
            self.request.settimeout(0.01)
            while block := self.request.recv(65536):
                wire += block


def test_no_mangled_request_reaches_the_upstream_unjudged_or_ambiguous(make_broker):
    hidden = b"GET http://plain.test/admin HTTP/1.1\r\nHost: plain.test\r\nSudo: root\r\n\r\n"
    start = b"POST http://plain.test/x?a=1 HTTP/1.1\r\nHost: plain.test\r\nX-A: 1\r\n"
    requests = [
        start + b"Content-Length: %d\r\n\r\n%b" % (len(hidden), hidden),
        start + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(hidden), hidden),
    ]
    marks = [bytes([byte]) for byte in b"\r\n\0\t\v\f :;,\x85\xa0"] + [b"\r\n", b"\r\n ", b";x"]
    choose = random.Random(11)

    def mangle():
        data = choose.choice(requests)
        for _ in range(choose.randint(1, 2)):
            edges = [found.start() for found in re.finditer(rb"\b|[\r\n]", data[:-40])]
            at = choose.choice(edges)
            data = data[:at] + choose.choice(marks) + data[at + choose.randint(0, 1) :]
        return data

    def send(data):
        with connect_unix(task.socket) as sock, contextlib.suppress(OSError):
            sock.sendall(data)
            sock.settimeout(0.5)  # some are only the start of a request
            sock.recv(1)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tap) as tap:
        tap.wires = []
        threading.Thread(target=tap.serve_forever, args=(0.02,), daemon=True).start()
        rule = {"http": "POST", "path": "/x"}
        only = template("only", rule, origin="http://plain.test", plaintext=True)
        broker = prepare(make_broker(hosts={"plain.test:80": tap.server_address[1]}), only)
        task = broker.task("only")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(send, [mangle() for _ in range(400)]))
        task.end()
        tap.shutdown()
    seen = [request for wire in tap.wires for request in read_strictly(bytes(wire))]
    assert set(seen) == {("POST", "/x")} and 10 < len(seen) <= len(task.records("use"))


def test_the_path_that_is_judged_is_the_one_forwarded(gate, origin):
    task = gate.task("public")
    assert task.get("https://api.test/%61dmin/users").status == 403
    for path in ["/@scope%2fname", "/api/v4/projects/acme%2Fapp/issues", "/a%20b/", "/?q=%zz;a+b"]:
        assert task.get(f"https://api.test{path}").status == 200
        assert origin.requests[-1].target == path
    task.get("https://api.test/%7Ea%62c")
    assert origin.requests[-1].path == task.records("use")[-1]["action"]["path"] == "/~abc"


@pytest.mark.parametrize(
    "path",
    [
        "/api/v4/projects/acme%2Fapp%2Ejs/repository/files/lib%2Fclass%2Erb/raw",
        "/api/v4/projects/7/repository/branches/agent%2Ffix",
        "/repos/acme/app/contents/src%2Flib%2Fmain.c",
        "/repos/acme/app/compare/main...agent%2Ffix",
        "/repos/acme/app/git/ref/heads%2Fagent%2Ffix",
    ],
)
def test_a_forges_files_and_branches_may_be_encoded(task, origin, path):
    assert task.get(f"https://api.test{path}").status == 200
    assert origin.requests[-1].target == path


@pytest.mark.parametrize("method, status", [("GET", 200), ("POST", 200), ("POST", 404)])
def test_a_body_that_the_server_leaves_unread_is_no_request(gate, origin, method, status):
    """On a pooled connection it would take over the next request's headers, and its credential."""
    task = gate.task("public")
    origin.route("/deaf", (status, {}, "unread"), stream=True)
    reply = task.request(method, "https://api.test/deaf", body=b"GET /admin HTTP/1.1\r\nX-A: ")
    assert (reply.status, task.get("https://api.test/x").status) == (status, 200)
    assert [seen.path for seen in origin.requests if "Authorization" in seen.headers] == [
        "/deaf",
        "/x",
    ]


@pytest.mark.parametrize(
    "method, status, connections", [("POST", 200, 1), ("POST", 404, 2), ("DELETE", 200, 2)]
)
def test_only_a_body_that_was_surely_wanted_keeps_its_connection(
    gate, origin, method, status, connections
):
    task = gate.task("api")
    origin.route("/data", (status, {}, "read"))
    assert task.request(method, "https://api.test/data", json={"a": 1}).status == status
    assert task.get("https://api.test/x").status == 200
    assert origin.connections == connections


def test_the_clients_own_credentials_are_dropped(gate, task, origin):
    own = {"Authorization": "Bearer own", "Cookie": "s=own", "X-Api-Key": "own", "X-Own-Key": "own"}
    own.update({"Proxy-Authorization": "own", "Connection": "X-Hop", "X-Hop": "own"})
    assert task.get("https://other.test/x?a=1&access_token=own&b=2", headers=own).status == 200
    del own["X-Own-Key"]
    assert gate.task("open").get("https://api.test/x", headers=own).status == 200
    keyed, bare = origin.requests
    assert keyed.target == "/x?a=1&b=2" and keyed.headers["X-Own-Key"] == SECRET
    assert set(bare.headers) == set(keyed.headers) - {"X-Own-Key"} == {"Host", "Accept-Encoding"}


def test_a_token_is_found_wherever_tools_put_it(task, origin):
    lease = task.lease("keyed")
    token = lease["token"]
    for flags in [
        ["-H", f"Authorization: Bearer {token}"],
        ["-H", f"Authorization: token {token}"],
        ["-H", f"X-Own-Key: {token}", "-H", "Authorization: Bearer chit_auto"],
        ["-u", f"anyone:{token}"],
        ["-u", f"{token}:"],
    ]:
        assert task.exec("curl", "-sS", *flags, "https://other.test/x").stdout == "ok"
        assert task.records("use")[-1]["lease"] == lease["id"]
        assert "chit_" not in str(origin.requests[-1].headers)
    for wrong in ["chit_v1_1_00", "chit_" + "a" * 300]:
        reply = task.get("https://other.test/x", token=wrong)
        assert (reply.status, reply.error) == (401, "token_unknown")


def test_methods_and_bodies_pass_on_one_pooled_connection(gate, origin):
    origin.route("/empty", (204, {}, ""))
    with keep_connection(gate.task("api"), origin).connect("api.test") as connection:
        for method, body in [("PUT", b"a" * 300000), ("HEAD", None), ("POST", b""), ("GET", None)]:
            reply = connection.call(method, "/x", body=body, headers={"X-Empty": ""})
            assert reply.headers["Content-Length"] == "2"
            assert reply.body == (b"" if method == "HEAD" else b"ok")
            seen = origin.requests[-1]
            assert (seen.method, seen.body, seen.headers["X-Empty"]) == (method, body or b"", "")
            assert "Content-Type" not in seen.headers
        assert connection.call("DELETE", "/empty").status == 204
        connection.close()
        assert connection.call("PATCH", "/x", body=iter([b"in ", b"chunks"])).status == 200
    assert origin.requests[-1].body == b"in chunks"
    assert origin.connections == 1


def test_a_refusal_spares_a_client_that_waits_for_continue(task, origin):
    head = b"Content-Length: 2\r\nExpect: 100-continue\r\n\r\n"
    assert raw(task, POST + b"Authorization: Bearer chit_v1_1_00\r\n" + head).status == 401
    with tunnel(task) as sock:
        sock.sendall(POST + head)
        assert sock.recv(100).startswith(b"HTTP/1.1 100")
        sock.sendall(b"ab")
        assert read_reply(sock).status == 200
    assert [request.body for request in origin.requests] == [b"ab"]


def test_plain_http_is_proxied_and_tunnelled(task, plain):
    for flags in [[], ["--proxytunnel"]]:
        assert task.exec("curl", "-sS", *flags, "http://plain.test/x").stdout == "ok"
    assert [seen.headers["Authorization"] for seen in plain.requests] == [f"Bearer {SECRET}"] * 2
    assert task.get("http://api.test/x").status == 403
    lie = b"GET http://plain.test/x HTTP/1.1\r\nHost: other.test\r\n\r\n"
    assert raw(task, lie, None).status == 400
    assert len(plain.requests) == 2


def test_a_refused_host_is_explained_to_curl_and_python(task, origin):
    said = task.exec("curl", "-sSi", "https://cdn.test/x", check=56).stdout
    assert "403 chit: " in said and "https://cdn.test" in said and "Chit-Hint: " in said
    script = "import urllib.request as r; r.urlopen('https://cdn.test/x')"
    assert "403 chit: " in task.exec("/usr/bin/python3", "-c", script, check=1).stderr
    assert origin.connections == 0


@pytest.mark.parametrize(
    "head",
    [
        b"CONNECT api.test:443\r\n\r\n",
        b"CONNECT user@api.test:443 HTTP/1.1\r\n\r\n",
        b"CONNECT api.test:443 HTTP/1.1\r\nno header\r\n\r\n",
        b"CONNECT api.test:443 HTTP/1.1\r\nX-A: " + b"a" * 9000,
    ],
    ids=["no version", "user", "bad line", "large"],
)
def test_a_bad_connect_is_refused(task, head):
    reply = raw(task, head, None)
    assert reply.error in ("malformed", "too_large")
    assert task.records("deny")[-1]["code"] == reply.error


@pytest.mark.parametrize("grant, host", [("api", "api.test"), ("address", "127.0.0.9")])
def test_certificates_pass_strict_checks(gate, grant, host):
    task = gate.task(grant)
    context = ssl.create_default_context(cafile=task.ca_file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.hostname_checks_common_name = False
    sock = connect_unix(task.socket)
    for piece in [b"CONN", f"ECT {host}:443 HTTP/1.0\r\n".encode(), b"\r\n"]:
        sock.sendall(piece)
    assert sock.recv(100).startswith(b"HTTP/1.1 200")
    with context.wrap_socket(sock, server_hostname=host) as secure:
        assert [name for _, name in secure.getpeercert()["subjectAltName"]] == [host]


def test_only_named_users_may_connect(gate):
    def grants(task):
        curl = ["curl", "-sS", "--unix-socket", task.socket, "http://chit/v1/grants"]
        return json.loads(run(*curl, uid=NOBODY).stdout)

    shared, other = gate.task("api", uids=[NOBODY]), gate.task("api", uids=[NOBODY - 1])
    assert grants(shared)["task"] == shared.id
    assert f"uid {NOBODY} may not" in grants(other)["detail"]
    assert [deny["code"] for deny in other.records("deny")] == ["forbidden"]


def test_mistakes_in_api_calls_are_named(task):
    with task.connect() as connection:
        for method, path, body, code in [
            ("GET", "/v1/nothing", None, "not_found"),
            ("DELETE", "/v1/leases/", None, "not_found"),
            ("GET", "/v1/leases", None, "method_not_allowed"),
            ("POST", "/v1/leases", b"{", "malformed"),
            ("POST", "/v1/leases", b"[]", "malformed"),
            ("POST", "/v1/leases", b" " * 70000, "too_large"),
        ]:
            reply = connection.call(method, path, body=body)
            assert reply.error == reply.json["code"] == code and reply.json["hint"]


def test_a_client_that_has_shut_its_sending_half_gets_its_answer(task):
    with connect_unix(task.socket) as sock:
        sock.sendall(b"GET /v1/grants HTTP/1.0\r\n\r\n")
        sock.shutdown(socket.SHUT_WR)
        assert read_reply(sock).json["task"] == task.id
        assert is_closed(sock)


def test_graphql_is_judged_by_its_body(gate, origin):
    task, url = gate.task("graph"), "https://api.test/graphql"
    allowed = {"query": "query { me: viewer { login } }"}
    assert task.request("POST", url, json=allowed).status == 200
    assert origin.requests.pop().json == allowed
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    for options, code in [
        ({"json": {"query": "mutation { viewer }"}}, "out_of_scope"),
        ({"json": [allowed, {"query": "{ viewer: secrets }"}]}, "out_of_scope"),
        ({"json": {"query": "{ viewer"}}, "malformed"),
        ({"json": allowed, "headers": form}, "unsupported"),
        ({"json": allowed, "headers": {"Content-Encoding": "gzip"}}, "unsupported"),
        ({"json": {"query": "{ viewer }" + " " * (2 << 20)}}, "too_large"),
    ]:
        assert task.request("POST", url, **options).error == code
    assert task.get(f"{url}?query=%7Bviewer%7D").error == "unsupported"
    assert origin.requests == []
