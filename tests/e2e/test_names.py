"""A client that knows of no proxy: names resolve inside, and connections reach the gateway."""

import subprocess

import pytest

from harness import Origin, need, need_root, run, scratch, spawn
from harness.frames import consent
from harness.sandbox import API_SECRET, USERS, converse, stock

CURL = "env -i curl -sS -m 20 --cacert /run/chit/ca.pem"
READ = [{"http": "GET", "path": "/**"}]
TEMPLATES = [
    {"name": "plain", "origin": "http://plain.test", "plaintext": True, "allow": READ},
    {"name": "dev", "origin": "http://plain.test:8080", "plaintext": True, "allow": READ},
    {"name": "high", "origin": "https://api.test:8443", "allow": READ},
    {"name": "wild", "origin": "https://*.cdn.test", "allow": READ},
    {"name": "socket", "origin": "https://api.test", "allow": [{**READ[0], "websocket": True}]},
]
NO_NAMES = "names do not resolve to the broker"


@pytest.fixture(scope="module")
def plain():
    with Origin() as server:
        yield server


@pytest.fixture(scope="module", params=USERS)
def host(request, make_shared_broker, forge, origin, plain):
    hosts = {"plain.test:80": plain, "plain.test:8080": plain}
    hosts.update({"api.test:8443": origin, "a.cdn.test": origin})
    broker = stock(make_shared_broker(uid=request.param, hosts=hosts), forge)
    broker.apply(*TEMPLATES)
    return broker


def python(host, grants, program):
    return host.run(grants, f"env -i python3 - <<'END'\n{program}\nEND").stdout


def last_task(host):
    return host.records("task.create")[-1]["task"]


def test_granted_hosts_are_reached_with_no_variables(host, origin):
    urls = "https://API.test/v1/a http://plain.test https://api.test:8443 https://a.cdn.test"
    done = host.run(["api", "plain", "high", "wild"], f"{CURL} {urls}")
    assert done.stdout == "ok" * 4 and done.stderr.count("\n") == 1
    assert origin.requests[0].headers["Authorization"] == f"Bearer {API_SECRET}"
    assert len(host.records("use", task=last_task(host))) == 4


def test_any_other_host_or_port_gets_a_recorded_refusal_that_says_why(host, origin):
    origins = ["https://other.test", "http://api.test", "https://api.test:9", "http://x.test:443"]
    done = host.run("api", f"{CURL} -w '%{{http_code}}\\n' {' '.join(origins)}")
    assert done.stdout.splitlines()[::3] == [
        f"chit: no grant of this task names {o}" for o in origins
    ]
    assert done.stdout.splitlines()[2::3] == ["403"] * 4
    assert [record["origin"] for record in host.records("deny", task=last_task(host))] == origins
    assert not origin.requests


def test_a_client_that_only_listens_is_recorded_too(host):
    python(
        host,
        [],
        "import socket; socket.create_connection(('db.test', 3306)).close()\n"
        "import subprocess, time\n"
        "while b'db.test' not in subprocess.check_output(['/run/chit/chit-shim', 'why']):\n"
        "    time.sleep(0.05)",
    )
    assert "db.test:3306" in host.records("deny", task=last_task(host))[0]["origin"]


def test_the_address_tells_the_host_without_sni_and_host_must_agree(host, origin):
    program = """import socket, ssl
context = ssl.create_default_context(cafile="/run/chit/ca.pem")
context.check_hostname = False
for name in "api.test", "other.test":
    tls = context.wrap_socket(socket.create_connection(("api.test", 443)))
    tls.sendall(f"GET /v1/a HTTP/1.1\\r\\nHost: {name}\\r\\n\\r\\n".encode())
    print(tls.getpeercert()["subjectAltName"][0][1], tls.recv(12).decode()[-3:])"""
    assert python(host, ["api", "other"], program) == "api.test 200\napi.test 400\n"
    assert [request.host for request in origin.requests] == ["api.test"]


def test_a_websocket(host, origin):
    def greet(request):
        request.handler.wfile.write(consent(request) + b"\x81\x02hi")
        request.handler.rfile.read(1)

    origin.route("/ws", greet)
    program = """import socket, ssl
context = ssl.create_default_context(cafile="/run/chit/ca.pem")
tls = context.wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
tls.sendall(b"GET /ws HTTP/1.1\\r\\nHost: api.test\\r\\nUpgrade: websocket\\r\\n"
    b"Connection: Upgrade\\r\\n"
    b"Sec-WebSocket-Version: 13\\r\\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\\r\\n\\r\\n")
stream = tls.makefile("rb")
print(list(iter(stream.readline, b"\\r\\n"))[0].split()[1].decode(), stream.read(4)[2:].decode())"""
    assert python(host, "socket", program) == "101 hi\n"


def test_resolvers_get_one_loopback_address_for_each_name(host):
    script = """getent ahostsv4 a.test | head -1; getent hosts A.TEST.; getent hosts app.localhost
        RES_OPTIONS=use-vc getent hosts a.test; RES_OPTIONS=edns0 getent hosts b.test"""
    addresses = [line.split()[0] for line in host.run([], script).stdout.splitlines()]
    assert addresses == ["127.77.0.1", "127.77.0.1", "127.0.0.1", "127.77.0.1", "127.77.0.2"]
    assert not host.records("deny", task=last_task(host))


def test_c_ares_gets_an_address_and_no_other_record(host):
    need("node")
    program = """const dns = require("dns").promises, code = (error) => error.code;
        Promise.all(["A", "AAAA", "TXT"].map((type) => dns.resolve("a.test", type).catch(code)))
            .then((all) => console.log(all.join(" ")))"""
    assert host.run([], f"node -e '{program}'").stdout == "127.77.0.1 ENODATA ENODATA\n"


@pytest.mark.parametrize("address", ["0.0.0.0", "127.0.0.1", "::"])
def test_the_agents_server_keeps_a_port_that_is_also_granted(host, plain, address):
    program = f"""import http.server, socket, threading, urllib.request
def get(host):
    print(urllib.request.urlopen(f"http://{{host}}:8080/").read()[:2].decode())
class Server(http.server.HTTPServer):
    address_family = socket.AF_INET6 if ":" in "{address}" else socket.AF_INET
get("plain.test")
server = Server(("{address}", 8080), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
get("127.0.0.1"), get("plain.test")"""
    assert python(host, "dev", program) == "ok\n<!\nok\n"


def test_a_later_grant_on_a_new_port(host):
    script = (
        f"while read _; do {CURL} -o /dev/null -w '%{{http_code}}\\n' https://api.test:8443; done"
    )
    command = "run", "--", "sh", "-c", script
    with host.spawn(*command, cwd=scratch(host.uid), stdin=subprocess.PIPE) as sandbox:
        assert converse(sandbox) == "403"
        host.chit("grant", "add", last_task(host), "high")
        assert converse(sandbox) == "200"


def test_a_subtask_has_names_of_its_own_and_only_its_grants(host):
    fetch = f"{CURL} https://other.test https://api.test/v1/a"
    done = host.run(["api", "other"], f"{fetch}; chit-shim subtask -g other {fetch}")
    assert done.stdout.startswith("okokokchit: no grant of this task names https://api.test\n")
    assert NO_NAMES not in done.stderr + host.run("api", "chit-shim exec -- true").stderr


def test_the_command_has_no_capability_and_the_shim_gives_its_own_up(host):
    script = (
        "getent hosts a.test >/dev/null; grep -h ^Cap /proc/self/status /proc/1/status | cut -f2"
    )
    assert set(host.run([], script).stdout.split()) == {"0" * 16}


def own_task(host, grant):
    return host.task(grant, uids=[host.uid or 0])


def bubblewrap(task, *flags, settings=None):
    """A command line that runs a script in a sandbox which is not chit's."""
    system = ["--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for name in ("bin", "lib", "lib64"):
        system += ["--symlink", f"usr/{name}", f"/{name}"]
    if settings:
        (path := scratch() / "resolv.conf").write_text(settings)
        system += ["--ro-bind", path, "/etc/resolv.conf"]
    system += ["--ro-bind", task.dir, "/run/chit"]
    shim = "/run/chit/chit-shim", "exec", "--", "sh", "-ec"
    return need("bwrap"), "--unshare-all", "--die-with-parent", *system, *flags, *shim


@pytest.mark.parametrize("settings", [None, "nameserver 127.0.0.53\n", "nameserver ::1\n"])
def test_exec_in_plain_bubblewrap(host, settings):
    command = bubblewrap(own_task(host, "high"), settings=settings)
    done = run(*command, f"{CURL} https://api.test:8443", uid=host.uid)
    assert (done.stdout, done.stderr) == ("ok", "")


def test_with_nothing_writable_the_command_still_reads_the_shims_files(host):
    flags = "--remount-ro", "/tmp", "--remount-ro", "/dev", "--remount-ro", "/"
    script = f'{CURL} https://api.test/v1/a; test -z "$CHIT_SCRATCH"'
    script = f"readlink /proc/$PPID/fd/1 >/dev/null; {script}"
    assert run(*bubblewrap(own_task(host, "api"), *flags), script, uid=host.uid).stdout == "ok"


def test_exec_says_when_names_cannot_work(host):
    flags = "--unshare-user", "--disable-userns", "--cap-drop", "ALL"
    command = bubblewrap(own_task(host, "api"), *flags)
    done = run(*command, "curl -sS https://api.test/v1/a", uid=host.uid)
    assert done.stdout == "ok" and NO_NAMES in done.stderr and "hint: " in done.stderr


def test_without_a_redirect_the_shim_listens_on_the_usual_and_the_granted_ports(host):
    need_root()
    task = host.task("api", "wild")
    command = bubblewrap(task, "--cap-drop", "ALL", "--cap-add", "CAP_NET_BIND_SERVICE")
    script = f"while read url; do {CURL} -o /dev/null -w '%{{http_code}}\\n' $url || true; done"
    with spawn(*command, script, stdin=subprocess.PIPE) as sandbox:
        urls = (
            "https://api.test/v1/a",
            "https://a.cdn.test",
            "http://x.test",
            "https://api.test:8443",
        )
        assert [converse(sandbox, url) for url in urls] == ["200", "200", "403", "000"]
        host.chit("grant", "add", task.id, "high")
        assert converse(sandbox, urls[-1]) == "200"
