"""What passes as it is: replies with nothing to mask, gzip files, opened characters in a path, and
a client's own credential."""

import base64
import gzip
import http.client
import json
import os
import queue
import random

import pytest

from harness.proxy import SECRET, prepare, template

API, CDN = "https://api.test", "https://cdn.test"
OWN = "sk-own-0123456789abcdef"
WORDS = [os.urandom(4).hex() for _ in range(5000)]
TEXT = " ".join(random.choices(WORDS, k=300_000)).encode()


@pytest.fixture(scope="module")
def gate(shared_broker):
    opened = {"http": "GET", "path": "/o/${name:%2F}/**", "path_chars": ["%2F", ";", "%25"]}
    return prepare(
        shared_broker,
        template("open", secret=None, origin=CDN),
        template("beside", secret=None),
        template("own", secret=None, origin=CDN, credential="own", follow=["https://api.test"]),
        template("own-api", secret=None, credential="own"),
        template(
            "chars",
            opened,
            params={"name": {"match": "**"}},
            deny=[{"http": "GET", "path": "/o/*/closed/**"}],
        ),
    )


@pytest.mark.parametrize("coding", ["gzip", "br", "zstd", "gzip, br"])
def test_with_nothing_to_mask_a_reply_is_not_decoded(gate, origin, coding):
    task, wire = gate.task("open"), gzip.compress(TEXT[:9000])
    origin.route("/coded", (200, {"Content-Encoding": coding}, wire))
    reply = task.get(f"{CDN}/coded", headers={"Accept-Encoding": "br, zstd"})
    assert (reply.body, reply.headers["Content-Encoding"]) == (wire, coding)
    assert origin.requests[-1].headers["Accept-Encoding"] == "br, zstd"
    assert task.request("HEAD", f"{CDN}/coded").headers["Content-Length"] == str(len(wire))


@pytest.mark.parametrize("grant, url", [("open", CDN), ("api", API), ("beside", API)])
def test_a_gzip_file_keeps_its_bytes(gate, origin, tmp_path, grant, url):
    wire = gzip.compress(TEXT, 1) + gzip.compress(os.urandom(6 << 20), 1) + gzip.compress(b"")
    origin.route("/a.tar.gz", (200, {"Content-Encoding": "gzip"}, wire))
    gate.task(grant).exec("curl", "-fsSo", tmp_path / "got", f"{url}/a.tar.gz")
    assert (tmp_path / "got").read_bytes() == wire


@pytest.mark.parametrize("grant", ["api", "beside"])
def test_a_gzip_file_is_cut_before_the_block_with_a_secret(gate, origin, grant):
    clean = gzip.compress(TEXT, 1)
    wire = clean + gzip.compress(b"key=" + SECRET[:20].encode())
    wire += gzip.compress(SECRET[20:].encode() + TEXT[:100_000])
    origin.route("/a.tgz", (200, {"Content-Encoding": "gzip"}, wire))
    task = gate.task(grant)
    assert "Content-Length" not in task.request("HEAD", f"{API}/a.tgz").headers
    with pytest.raises(http.client.IncompleteRead) as cut:
        task.get(f"{API}/a.tgz")
    assert cut.value.partial and clean.startswith(cut.value.partial)

    origin.route("/a.tgz", (200, {"Content-Encoding": "gzip"}, gzip.compress(SECRET.encode())))
    reply = task.get(f"{API}/a.tgz")
    assert reply.status == 502 and "holds a credential" in reply.text


def test_a_secret_that_is_added_cuts_a_reply_that_cannot_be_searched(gate, origin):
    task, pieces = gate.task("open"), queue.Queue()
    origin.route("/feed", lambda _: (200, {"Content-Encoding": "br"}, iter(pieces.get, None)))
    with task.connect("cdn.test") as connection:
        connection.request("GET", "/feed")
        pieces.put(b"first")
        response = connection.getresponse()
        assert response.read(5) == b"first"
        gate.add_secret("late", SECRET[::-1], CDN)
        try:
            task.api("GET", "/v1/grants")  # whose answer follows the news of the secret
            pieces.put(b"second")
            with pytest.raises(http.client.IncompleteRead) as cut:
                response.read()
            assert cut.value.partial == b""
        finally:
            pieces.put(None)
            gate.chit("secret", "remove", "late")


def test_opened_characters_reach_the_server_as_they_were_written(gate, origin):
    task = gate.task("chars:name=a/b")
    for path in ["/o/a%2Fb/c%2fd%2Ee", "/o/a%2Fb/c;v=1", "/o/a%2Fb/c%252Fd"]:
        assert task.get(API + path).status == 200
        assert origin.requests[-1].target == task.records("use")[-1]["action"]["path"] == path
    for rest in ["closed%2Fx", "closed;x/y", "closed%252Fx"]:
        assert "deny[0]" in task.get(f"{API}/o/a%2Fb/{rest}").text
    for rest in ["..;/x", "x%2F..", "%252e%252e/x"]:
        assert "dot segment" in task.get(f"{API}/o/a%2Fb/{rest}").text
    assert len(origin.requests) == 3
    suggested = gate.json("template", "suggest", "chars")["template"]["allow"]
    assert [rule["path"].removeprefix("/o/${name:%2F}/") for rule in suggested] == [
        "c%2Fd.e",
        "c;v=1",
        "c%252Fd",
    ]


def test_an_own_credential_goes_only_to_its_origin_and_into_no_record(gate, origin):
    task = gate.task("open", "own")
    headers = {"Authorization": f"Bearer {OWN}", "X-Api-Key": OWN, "Cookie": f"s={OWN}"}
    origin.route("/in", (302, {"Location": f"{API}/out", "Set-Cookie": "s=next"}, ""))
    assert task.get(f"{CDN}/in", headers=headers).headers["Set-Cookie"] == "s=next"
    assert task.get(f"{API}/out", headers=headers).status == 200
    first, followed = origin.requests
    assert {name: first.headers[name] for name in headers} == headers
    assert OWN not in str(followed.headers)
    assert [use.get("own_credential") for use in task.records("use")] == [True, None]
    assert task.records("issue")[0]["own_credential"] is True
    assert OWN not in str(gate.records()) + gate.log()
    assert "own credential" in gate.chit("audit", "log", "--task", task.id).stdout


def test_chits_tokens_are_never_passed_on_as_an_own_credential(gate, origin):
    task = gate.task("own")
    for token in ["chit_auto", task.lease("own")["token"]]:
        basic = base64.b64encode(f"user:{token}".encode()).decode()
        for header in [
            {"Authorization": f"Bearer {token}"},
            {"Authorization": f"Basic {basic}"},
            {"Cookie": f"a=b; s={token}"},
            {"X-Vendor-Key": token},
        ]:
            assert task.get(f"{CDN}/x", headers=header).status == 200
            assert set(origin.requests[-1].headers) == {"Host", "Accept-Encoding"}


@pytest.mark.parametrize("grants", [("api", "own-api"), ("own-api", "api")])
def test_what_the_client_sends_picks_between_a_secret_and_its_own(gate, origin, grants):
    task = gate.task(*grants)
    for sent, arrives in [(OWN, OWN), ("chit_auto", SECRET)]:
        task.get(f"{API}/x", headers={"Authorization": f"Bearer {sent}"})
        assert origin.requests[-1].headers["Authorization"] == f"Bearer {arrives}"


def test_an_own_credential_is_named_wherever_its_template_is_shown(gate, tmp_path):
    task = gate.task("own", ask=["own-api"])
    document = gate.chit("template", "show", "own").stdout
    for done in [
        gate.chit("template", "list"),
        gate.chit("template", "show", "own"),
        gate.chit("template", "check", "--strict", "-", input=document),
        gate.chit("template", "apply", "-", input=document),
        gate.chit("template", "explain", "own", "GET", "/x"),
        gate.chit("task", "show", task.id),
        gate.run("own", "true", cwd=tmp_path),
    ]:
        assert "client's own credential" in done.stdout + done.stderr
    assert task.shim("grants").stdout.count("own credential") == 2


@pytest.mark.parametrize(
    "keys, why",
    [
        ({"secret": "api"}, "cannot go with a secret"),
        ({"env": "TOKEN"}, "placeholder"),
        ({"credential": "mine"}, "unknown value"),
        ({"allow": [{"s3": "read", "bucket": "data"}]}, "s3 rules"),
    ],
)
def test_an_own_credential_stands_alone(gate, keys, why):
    document = {**template("bad", secret=None, credential="own"), **keys}
    assert why in gate.chit("template", "check", "-", input=json.dumps(document), check=1).stderr


def test_a_gzip_file_that_is_padded_with_zeros_arrives_whole(make_broker, origin):
    packed = gzip.compress(os.urandom(100_000)) + bytes(512)
    origin.route("/padded.tar.gz", (200, {"Content-Encoding": "gzip"}, packed))
    task = prepare(make_broker()).task("api")
    assert task.get("https://api.test/padded.tar.gz").body == packed
