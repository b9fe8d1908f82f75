"""The secret stays out: of a reply's framing, in any spelling, in pieces, and under any grant."""

import base64
import gzip
import html
import json
import os
import re
import socket
import types
import urllib.parse

import pytest

from harness import Task, free_port, need, scratch, wait_for
from harness.aws import Minio
from harness.client import connect_unix
from harness.frames import UPGRADE, consent, frame, read_message
from harness.issuer import Issuer, minting_template
from harness.proxy import template
from harness.scopes import API_KEY
from harness.service import Service, call
from test_gateway_replies import Feed
from test_keeper_channel import keeper  # noqa: F401
from test_subtask_rights import subtask

API, FILES, PLAIN = "https://api.test", "https://files.test", "http://files.test"
KEY = "AKx9+q/Zr7Lm2Vb8Nc4e/T+0mWb5Yh1s=="
HIDDEN = "*" * len(KEY)
NGINX = """
daemon off; master_process off; pid {dir}/pid; error_log stderr; events {{}}
http {{
    log_format careless escape=json '{{"key": "$http_authorization"}}';
    access_log off;
    client_body_temp_path {dir}/t; proxy_temp_path {dir}/t; fastcgi_temp_path {dir}/t;
    uwsgi_temp_path {dir}/t; scgi_temp_path {dir}/t;
    server {{
        listen 127.0.0.1:{port} ssl;
        listen 127.0.0.1:{plain};
        ssl_certificate {cert}; ssl_certificate_key {key};
        root {dir};
        location /ready {{ return 200 ok; }}
        location /logged {{ access_log {dir}/log careless; return 200 ok; }}
        # A file that includes /never stays open after its own text.
        location /open/ {{ alias {dir}/; ssi on; ssi_types *; postpone_output 0; }}
        location /never {{ proxy_pass http://127.0.0.1:{silent}; }}
        location /packed/ {{ alias {dir}/; gzip_static on; }}
        # A front end that takes a range from elsewhere.
        location /front/ {{
            proxy_pass http://127.0.0.1:{plain}/;
            proxy_set_header Range $http_x_range$http_request_range$http_x_ms_range$arg_range;
        }}
    }}
}}
"""


@pytest.fixture(scope="module")
def nginx(ca):
    """Its `dir` is served with TLS at `port`, and without at `plain`."""
    folder, port, (cert, key) = scratch(), free_port(), ca.issue("files.test", "127.0.0.1")
    command = [need("nginx"), "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ports = {"port": port, "plain": free_port(), "silent": silent.getsockname()[1]}
        (folder / "nginx.conf").write_text(NGINX.format(dir=folder, cert=cert, key=key, **ports))
        with Service(command, lambda: call(port, ca, "GET", "/ready")):
            yield types.SimpleNamespace(dir=folder, **ports)


@pytest.fixture(scope="module")
def gate(make_shared_broker, nginx):
    broker = make_shared_broker(hosts={"files.test": nginx, "files.test:80": nginx.plain})
    broker.add_secret("api", KEY, API, FILES, PLAIN)
    broker.apply(
        template("api"),
        template("files", origin=FILES),
        template("plain", origin=PLAIN, plaintext=True),
        template("public-files", origin=FILES, secret=None),
        template("public", secret=None, follow=["https://cdn.test"]),
        template("elsewhere", secret=None, origin="https://other.test"),
        template("socket", {"http": "GET", "path": "/**", "websocket": True}),
    )
    return broker


def first_chunk(task, path):
    """As it is on the wire. Without TLS, since nginx would wait to fill a record."""
    with connect_unix(task.socket) as sock, sock.makefile("rb") as stream:
        sock.sendall(f"GET {PLAIN}{path} HTTP/1.1\r\nHost: files.test\r\n\r\n".encode())
        assert b"chunked" in b"".join(iter(stream.readline, b"\r\n"))
        return stream.read(int(stream.readline(), 16))


@pytest.mark.parametrize("before", ["a line\n", "." * 2000], ids=["short", "long"])
def test_chunks_do_not_tell_whether_a_file_begins_like_the_secret(gate, nginx, before):
    task = gate.task("plain")
    for name, guess in ("right", KEY[:6]), ("wrong", KEY[:5] + "#"):
        (nginx.dir / name).write_text(f'{before}{guess}<!--# include virtual="/never" -->')
    assert first_chunk(task, "/open/right") == first_chunk(task, "/open/wrong") != b""


def test_a_compressed_length_is_not_shown(gate, nginx):
    """It shrinks as a client's own text in the file comes closer to the secret."""
    (nginx.dir / "notes.gz").write_bytes(gzip.compress(f"{KEY} {KEY[:9]}".encode()))
    task, asked = gate.task("files"), {"Accept-Encoding": "gzip"}
    assert task.get(f"{FILES}/packed/notes", headers=asked).text == f"{HIDDEN} {KEY[:9]}"
    head = task.request("HEAD", f"{FILES}/packed/notes", headers=asked)
    assert head.status == 200 and "Content-Length" not in head.headers


def php(text):
    return json.dumps(text).replace("/", "\\/")


def dotnet(text):
    return json.dumps(text).replace("+", "\\u002B")


def quoted(text):
    return urllib.parse.quote(text, safe="")


SPELLINGS = [
    php(KEY),
    dotnet(KEY),
    json.dumps(KEY).replace("=", "\\u003d"),
    php(php(KEY)),
    json.dumps(dotnet(KEY)),
    json.dumps(re.sub("%..", lambda escape: escape[0].lower(), quoted(KEY))),
    php(urllib.parse.quote(KEY)),
    json.dumps(quoted(quoted(KEY))),
    json.dumps(urllib.parse.unquote_plus(KEY)),
    json.dumps(KEY.replace("+", "&#43;").replace("/", "&#x2F;").replace("=", "&equals;")),
    json.dumps(html.escape(KEY.replace("+", "&#x2b;"))).replace("&", "\\u0026"),
    php(base64.b64encode(KEY.encode()).decode().rstrip("=")),
]


def starred(spelling):
    return re.sub(
        r'^("(?:\\")?)(.*?)((?:\\")?")$', lambda m: m[1] + "*" * len(m[2]) + m[3], spelling
    )


def test_escaped_secrets_are_masked_in_headers_and_bodies(gate, origin):
    body = f"[{', '.join(SPELLINGS)}]".encode()
    headers = [("X-Echo", spelling) for spelling in SPELLINGS]
    origin.route("/echo", lambda _: (200, headers, (bytes([byte]) for byte in body)))
    reply, wanted = gate.task("api").get(f"{API}/echo"), list(map(starred, SPELLINGS))
    assert reply.text == f"[{', '.join(wanted)}]" and len(reply.json) == len(SPELLINGS)
    assert reply.headers.get_all("X-Echo") == wanted


def test_escaped_secrets_are_masked_in_websocket_messages(gate, origin):
    def serve(request):
        send = request.handler.wfile.write
        send(consent(request))
        for spelling in SPELLINGS:
            parts = b"".join(frame(0, bytes([byte])) for byte in spelling.encode())
            send(frame(1, b"") + parts + frame(0x80, b""))
        request.handler.rfile.peek(1)

    origin.route("/ws", serve)
    with gate.task("socket").connect("api.test") as connection:
        connection.request("GET", "/ws", headers=UPGRADE)
        with connection.sock.makefile("rb") as stream:
            assert b"".join(iter(stream.readline, b"\r\n")).startswith(b"HTTP/1.1 101")
            for spelling in SPELLINGS:
                assert read_message(stream).decode() == starred(spelling)


@pytest.fixture(scope="module")
def dump(nginx):
    """The file /dump, as it is when masked whole. The secret is at 5000, and escaped at 9000."""
    data = bytearray(os.urandom(10000).hex().encode())
    data[5000 : 5000 + len(KEY)] = KEY.encode()
    escaped = "".join(f"\\u{ord(character):04x}" for character in KEY).encode()
    data[9000 : 9000 + len(escaped)] = escaped
    (nginx.dir / "dump").write_bytes(data)
    return data.replace(KEY.encode(), HIDDEN.encode()).replace(escaped, b"*" * len(escaped))


@pytest.mark.parametrize("grant", ["files", "public-files"])
def test_nginx_shows_no_piece_of_the_secret(gate, dump, grant):
    with gate.task(grant).connect("files.test") as connection:
        for first, last in (4990, 5010), (5011, 5040), (8990, 9005), (9190, 9210):
            asked = f"bytes={first}-{last}"
            for path, name in ("/dump", "Range"), ("/front/dump", "x-ms-range"):
                reply = connection.call("GET", path, headers={name: asked})
                assert (reply.status, reply.body) == (206, dump[first : last + 1])
                assert reply.headers["Content-Range"] == f"bytes {first}-{last}/{len(dump)}"


@pytest.mark.parametrize("name", ["X-Range", "Request-Range"])
def test_a_range_in_another_header_brings_the_whole(gate, dump, name):
    reply = gate.task("files").get(f"{FILES}/front/dump", headers={name: "bytes=5000-5010"})
    assert (reply.status, reply.body) == (200, dump)


def test_a_range_in_the_query_is_withheld_unless_it_is_the_whole(gate, dump):
    task = gate.task("files")
    for asked in "5000-5010", "0-5010", "5010-", "5000-5010,5011-5040":
        reply = task.get(f"{FILES}/front/dump?range=bytes={asked}")
        assert reply.error == "upstream_failed" and "Range: bytes=" in reply.json["hint"]
    assert task.get(f"{FILES}/front/dump?range=bytes=0-").body == dump


PIECE = KEY[:20].encode()


@pytest.mark.parametrize(
    "asked, status, headers, body",
    [
        ("0-19", 206, {"Content-Range": "bytes 0-19/99"}, PIECE),
        ("octets=0-19", 206, {"Content-Range": "octets 0-19/99"}, PIECE),
        ("0-19", 200, {"Content-Range": "0-19/99"}, PIECE),
        ("0-19", 206, {}, PIECE),
        ("bytes=0-19", 200, {"Content-Range": "bytes 0-19/9999"}, PIECE),
        ("bytes=0-19", 206, {"Content-Range": "bytes 0-999/9999"}, PIECE),
        ("bytes=0-19", 200, {"Content-Type": "multipart/byteranges; boundary=b"}, PIECE),
        (
            "bytes=0-19",
            206,
            {"Content-Range": "bytes 0-599/9999", "Content-Encoding": "gzip"},
            gzip.compress(PIECE.rjust(600)),
        ),
    ],
    ids=["no unit", "another unit", "200", "unnamed", "200 cut", "short", "multipart", "gzip"],
)
def test_other_parts_of_a_body_are_withheld(gate, origin, asked, status, headers, body):
    origin.route("/part", (status, headers, body))
    reply = gate.task("api").get(f"{API}/part", headers={"Range": asked})
    assert reply.error == "upstream_failed" and PIECE not in reply.body


def test_rows_writes_and_origins_without_a_secret_keep_their_ranges(gate, origin):
    task = gate.task("api", "elsewhere")
    origin.route("/rows", (206, {"Content-Range": "0-1/50"}, [{"id": 1}, {"id": 2}]))
    origin.route("/part", (206, {"Content-Range": "bytes 1-2/50"}, "ab"))
    origin.route("/page", (200, {"Content-Range": "bytes 0-1/50"}, "ok"))
    assert len(task.get(f"{API}/rows", headers={"Range": "0-1"}).json) == 2
    assert task.get("https://other.test/part", headers={"Range": "bytes=1-2"}).text == "ab"
    written = task.request("PUT", f"{API}/page", headers={"Range": "bytes=0-1"}, body=b"ab")
    assert written.text == "ok"
    assert [sent.headers["Range"] for sent in origin.requests] == ["0-1", "bytes=1-2", "bytes=0-1"]
    origin.route("/apps", (206, {"Content-Range": "id 01ab..02cd; max=2"}, [1, 2]))
    assert task.get(f"{API}/apps", headers={"Range": "id ..; max=2"}).json == [1, 2]


@pytest.mark.release_only
def test_minio_shows_no_piece_of_a_credential(make_broker, ca):
    s3 = "https://s3.test"
    with Minio(ca) as minio:
        broker = make_broker(hosts=dict.fromkeys(Minio.HOSTS, minio))
        broker.add_secret("minio", json.dumps(minio.key), s3, kind="aws")
        broker.add_secret("api", KEY, s3)
        rule = {"s3": ["read"], "bucket": "data", "prefix": ""}
        broker.apply(
            template("proxy", rule, secret="minio", origin=s3),
            template("direct", rule, secret="minio", origin=s3, delivery="direct"),
        )
        task = broker.task("proxy", "direct")
        minted = json.loads(task.shim("aws-credentials", "direct").stdout)
        secrets = [KEY, minted["SecretAccessKey"], minted["SessionToken"]]
        padding = b"\n" * 50000
        minio.put("data/env", padding + " ".join(secrets).encode() + padding)
        masked = padding + " ".join("*" * len(secret) for secret in secrets).encode() + padding
        for url in f"{s3}/data/env", "https://data.s3.test/env":
            for first, last in (49990, 50010), (50011, 50050), (50060, 50300):
                reply = task.get(url, headers={"Range": f"bytes={first}-{last}"})
                assert (reply.status, reply.body) == (206, masked[first : last + 1])
        assert task.get(f"{s3}/data/env?partNumber=1").body == masked


def test_what_nginx_logged_under_one_grant_is_masked_under_others(gate, nginx):
    both = gate.task("files", "public-files")
    assert gate.task("files").get(f"{FILES}/logged").text == "ok"
    wait_for(lambda: KEY in (nginx.dir / "log").read_text())
    for task in subtask(both, "public-files"), gate.task("public-files"):
        assert task.get(f"{FILES}/log").json == {"key": f"Bearer {HIDDEN}"}


def test_a_followed_url_is_masked_and_another_origin_is_left_alone(gate, origin):
    origin.route("/logs", (302, {"Location": "https://cdn.test/shown"}, ""))
    origin.route("/shown", (200, {}, KEY))
    task = gate.task("public", "elsewhere")
    assert task.get(f"{API}/logs").status == 302
    assert task.get("https://cdn.test/shown").text == HIDDEN
    assert task.get("https://other.test/shown").text == KEY


def test_secrets_that_come_and_change_are_masked(broker, origin):
    old, new, word = "old-value-0123456789abcdef", "new-value-0123456789abcdef01", "hunter2"
    origin.route("/shown", (200, {}, f"{old} {new} {word}"))
    broker.apply(template("public", secret=None))
    stranger = broker.task("public")
    assert stranger.get(f"{API}/shown").text == f"{old} {new} {word}"

    broker.add_secret("api", old, API)
    assert stranger.get(f"{API}/shown").text == f"{'*' * len(old)} {new} {word}"
    broker.chit("secret", "rotate", "api", input=new)
    broker.add_secret("word", word, API)
    broker.apply(template("word", {"http": "GET", "path": "/own"}, secret="word"))
    long_ones = f"{'*' * len(old)} {'*' * len(new)}"
    assert stranger.get(f"{API}/shown").text == f"{long_ones} {word}"
    broker.restart()
    assert broker.task("public", "word").get(f"{API}/shown").text == f"{long_ones} *******"
    broker.chit("backup", broker.dir / "backup")
    broker.stop()
    broker.chit("restore", broker.dir / "backup", "--force")
    assert broker.start().task("public").get(f"{API}/shown").text == f"{long_ones} {word}"


def test_minted_credentials_are_masked_for_as_long_as_they_work(broker, origin):
    issuer = Issuer(origin)
    issuer.add_secret(broker, revocable=False)
    public = template("public", {"http": "GET", "path": "/feed"}, secret=None)
    broker.apply(minting_template("minted", "/own"), public)
    task, feed = broker.task("minted", "public"), Feed(origin)
    origin.route("/own", lambda _: (200, {}, " ".join(issuer.live)))
    stars = "*" * len("minted-token-00000000")

    # The stream is older than the credential that it shows.
    with feed.open(subtask(task, "public")) as response:
        first = task.lease("minted")
        assert task.get(f"{API}/own", token=first["token"]).text == stars
        feed.pieces.put(f"{min(issuer.live)}\n".encode())
        assert response.readline().decode() == f"{stars}\n"

    assert task.api("DELETE", f"/v1/leases/{first['id']}").status == 200
    broker.wait_records("credential.linger")
    assert task.get(f"{API}/own").text == f"{stars} {stars}"
    broker.restart()
    assert task.get(f"{API}/own").text == f"{stars} {stars}"


def test_a_gateway_gets_fingerprints_only_and_none_of_a_secret_that_mints(
    keeper, origin  # noqa: F811
):
    broker, channel_of = keeper
    (issuer := Issuer(origin)).add_secret(broker)
    broker.add_secret("far", "for-another-origin-0123456789", "https://other.test")
    broker.apply(minting_template("minted"), template("public", secret=None))
    parent = channel_of(task := broker.task("a", "minted", "public"))
    lease = parent.call("lease.issue", body={"grant": "minted"})["body"]
    action = {"type": "http", "origin": API, "method": "GET", "path": "/"}
    assert parent.ask("use", **action, token=lease["token"])["credential"]
    made = parent.call("subtask.create", body={"grants": ["public"]})["body"]

    hello = channel_of(Task(broker, {**made, "dir": task.dir / made["dir"]})).hello
    (minted,) = task.records("credential.mint")
    assert {each["name"] for each in hello["known"]} == {"secret api", minted["credential"]}
    assert not any(secret.encode() in hello["bytes"] for secret in (API_KEY, *issuer.live))
