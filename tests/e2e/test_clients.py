"""Real clients, unmodified, inside `chit run`. The table in docs/agents.md is CLIENTS."""

import base64
import dataclasses
import functools
import hashlib
import os
import re
import shutil
import stat
from pathlib import Path

import pytest

from harness import NOBODY, ROOT, Forge, git, need, run, scratch
from harness.process import CACHE, SYSTEM_PATH, _missing
from harness.registries import serve_registries
from harness.sandbox import need_node_module

SOURCES = Path(__file__).parent / "clients"
MARK = "it-arrived"
GRANTED, REFUSED = "https://forge.test", "https://elsewhere.test"
TEMPLATE = {
    "name": "all",
    "secret": "forge",
    "origin": GRANTED,
    "allow": [
        {"http": ["GET", "HEAD"], "path": "/pub/**"},
        {"http": "GET", "path": "/socket", "websocket": True},
        {"git": "fetch", "repo": "acme/demo"},
    ],
}
NOTHING, CA_VARIABLE = "Nothing", "The CA variable"


@dataclasses.dataclass
class Client:
    """`script` prints MARK if it could fetch from $URL. `needs` is what it cannot do without."""

    language: str
    name: str
    program: str
    script: str
    needs: str = NOTHING
    conda: str = ""  # the environment that comes first on the PATH
    module: str = ""  # from npm
    own_noise: str = "(?!)"  # lines that it prints outside a sandbox too


def python(library, name=None):
    script = f"python3 $SOURCES/get.py {library} $URL/pub/text"
    return Client("Python", name or library, "python3", script)


def java(name, client, **fields):
    return Client("Java", name, "javac", f"java -cp $CLASSES Get {client} $URL/pub/text", **fields)


def node(name, script, **fields):
    return Client("Node.js", name, "node", script, CA_VARIABLE, **fields)


MAVEN = """
echo "<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId>
  <parent><groupId>test</groupId><artifactId>demo</artifactId><version>1</version></parent>
  <repositories><repository><id>central</id><url>$URL/pub/maven</url></repository></repositories>
</project>" > pom.xml
mvn -B -q validate; cat ~/.m2/repository/test/demo/1/demo-1.pom
"""
GO = """
GOPROXY=$URL/pub/go GOSUMDB=off go mod download demo.test/demo@v1.0.0
cat ~/go/pkg/mod/demo.test/demo@v1.0.0/mark
"""
CARGO = """
cargo init -q --vcs none --name app; echo "demo = { git = '$URL/acme/demo.git' }" >> Cargo.toml
CARGO_NET_RETRY=0 cargo fetch -q; cat ~/.cargo/git/checkouts/*/*/src/lib.rs
"""
APT = """
echo "deb [trusted=yes] $URL/pub/apt /" > sources.list; mkdir -p lists/partial; : > status
set -- -qq -o Dir::Etc::SourceList=$PWD/sources.list -o Dir::State=$PWD -o Dir::Cache=$PWD \\
    -o Dir::State::status=$PWD/status -o Acquire::Retries=0
apt-get "$@" update; apt-get "$@" download demo; cat demo*.deb
"""
PIP = "python3 -m pip install -q --retries 0 --target . -i $URL/pub/pypi demo; python3 -m demo"
UV = "UV_HTTP_RETRIES=0 uv pip install -q --target . -i $URL/pub/pypi demo; python3 -m demo"
RUBY = "ruby -rnet/http -e 'puts Net::HTTP.get(URI(ARGV[0]))' $URL/pub/text"
CHROMIUM = "chromium --headless --disable-background-networking --dump-dom $URL/pub/text"
FETCH, HTTPS = (f"node $SOURCES/get.cjs {name} $URL/pub/text" for name in ("fetch", "https"))


def install(command):
    return (
        """echo '{"license": "MIT"}' > package.json; : > yarn.lock; registry=$URL/pub/npm\n"""
        f"{command}; cat node_modules/demo/package.json"
    )


NPM = install("npm install --loglevel warn --fetch-retries 0 --registry $registry demo")
PNPM = install("node $NODE_PATH/pnpm/bin/pnpm.cjs add --fetch-retries 0 --registry $registry demo")
YARN = install("node $NODE_PATH/yarn/bin/yarn.js add --registry $registry demo")
BERRY = install(
    "YARN_NPM_REGISTRY_SERVER=$registry YARN_NODE_LINKER=node-modules YARN_HTTP_RETRY=0 "
    "node $NODE_PATH/@yarnpkg/cli-dist/bin/yarn.js add demo"
)

CLIENTS = [
    Client("Shell", "curl", "curl", "curl -sS $URL/pub/text"),
    Client("Shell", "wget", "wget", "wget -qO- $URL/pub/text"),
    Client("Shell", "git", "git", "git clone -q $URL/acme/demo.git; cat demo/src/lib.rs"),
    Client("Shell", "apt", "apt-get", APT),
    java("HttpURLConnection", "HttpURLConnection"),
    java("HttpClient", "HttpClient"),
    java("HttpClient of conda's JDK", "HttpClient", conda="openjdk"),
    Client("Java", "Maven", "mvn", MAVEN, own_noise=r"(\x1b\[0m)+"),
    Client("Go", "go mod", "go", GO),
    Client("Rust", "cargo", "cargo", CARGO),
    python("urllib.request", "urllib"),
    python("urllib3"),
    python("requests"),
    python("httpx"),
    python("aiohttp"),
    Client("Python", "pip", "pip", PIP),
    Client("Python", "uv", "uv", UV, CA_VARIABLE, conda="uv"),
    node("fetch", FETCH),
    node("https", HTTPS),
    node("fetch of Node.js 22", FETCH, conda="nodejs"),
    node("https of Node.js 22", HTTPS, conda="nodejs"),
    node("ws", "node $SOURCES/get.cjs ws $URL/socket", module="ws"),
    node("npm", NPM),
    node("npm of Node.js 22", NPM, conda="nodejs"),
    node("pnpm", PNPM, module="pnpm"),
    node("Yarn 1", YARN, module="yarn"),
    node("Yarn 4", BERRY, module="@yarnpkg/cli-dist"),
    Client("Ruby", "net/http", "ruby", RUBY),
    Client("Ruby", "gem", "gem", "gem list -r --clear-sources --source $URL/pub/gems/"),
    Client("Browser", "Chromium, headless", "chromium", CHROMIUM, own_noise=r"\[\d+:\d+:.*"),
]

# What is removed for a client that is to know nothing of chit.
PROXY_VARIABLES = ".*proxy.*|NODE_OPTIONS"
CA_VARIABLES = ".*(CERT|CA_BUNDLE|CAINFO|cafile).*"


def greet(request):
    key = request.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    request.handler.wfile.write(
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Accept: %b\r\n\r\n\x81%c%b"
        % (base64.b64encode(hashlib.sha1(key.encode()).digest()), len(MARK), MARK.encode())
    )
    request.handler.rfile.read(1)


def add_crate(server):
    work = scratch()
    server.create("acme/demo")
    git("clone", server.path("acme/demo"), work)
    (work / "Cargo.toml").write_text('[package]\nname = "demo"\nversion = "1.0.0"\n')
    (work / "src").mkdir()
    (work / "src/lib.rs").write_text(f"// {MARK}\n")
    for step in ("add", "."), ("commit", "-m", "Crate"), ("push",):
        git("-C", work, *step)


@pytest.fixture(scope="module")
def server(ca):
    with Forge(ca) as server:
        add_crate(server)
        server.route("/pub/text", (200, {"Content-Type": "text/plain"}, MARK))
        server.route("/socket", greet)
        serve_registries(server, GRANTED, "/pub", MARK)
        yield server


@pytest.fixture(scope="module")
def host(make_shared_broker, server):
    broker = make_shared_broker(hosts={server.host: server}, uid=None if os.getuid() else NOBODY)
    broker.add_secret("forge", server.token, GRANTED)
    broker.apply(TEMPLATE)
    return broker


@functools.cache
def reachable(folder):
    """The folder, or a copy if it lies in a checkout that is closed to other users."""
    folder = folder.resolve()
    if all(above.stat().st_mode & stat.S_IXOTH for above in folder.parents):
        return folder
    return Path(shutil.copytree(folder, scratch() / folder.name, symlinks=True))


@functools.cache
def java_classes():
    classes = scratch()
    run(need("javac"), "--release", "11", "-d", classes, SOURCES / "Get.java")
    return classes


def installation(client):
    """The flags and variables of `chit run` that bring the client in."""
    folders, path = {"SOURCES": reachable(SOURCES)}, SYSTEM_PATH
    need(client.program)
    if client.program == "javac":
        folders["CLASSES"] = java_classes()
    if client.module:
        folders["NODE_PATH"] = reachable(need_node_module(client.module))
    if client.conda:
        if not (CACHE / "conda" / client.conda).exists():
            _missing(f"tests/setup installs {client.conda}")
        folders["CONDA"] = reachable(CACHE / "conda" / client.conda)
        path = f"{folders['CONDA']}/bin:{path}"
    flags = [flag for name, at in folders.items() for flag in ("-m", at, "-e", f"{name}={at}")]
    return flags, {"PATH": path}


def carries_credential(request, token):
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    return token in (base64.b64decode(value).decode() if scheme == "Basic" else value)


@pytest.mark.release_only
@pytest.mark.parametrize("variables", ["as set up", "removed"])
@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
def test_client(host, server, client, variables):
    flags, env = installation(client)
    unwanted = PROXY_VARIABLES + (f"|{CA_VARIABLES}" if client.needs == NOTHING else "")
    removal = f"unset $(env | cut -d= -f1 | grep -Eix '{unwanted}')\n"
    script = (removal if variables == "removed" else "") + client.script

    def fetch(url):
        done = host.run("all", script, *flags, "-e", f"URL={url}", env=env, check=False)
        printed, task, _ = re.split(r"chit: task (\S+) ended", done.stderr)
        return done, printed.splitlines(), task

    done, printed, _ = fetch(GRANTED)
    assert done.returncode == 0 and MARK in done.stdout, done.stdout + done.stderr
    assert [line for line in printed if line and not re.fullmatch(client.own_noise, line)] == []
    assert not re.search(r"(?i)\bwarn", done.stdout)
    assert server.requests
    assert all(carries_credential(request, server.token) for request in server.requests)

    server.forget()
    done, _, task = fetch(REFUSED)
    assert MARK not in done.stdout and server.requests == []
    assert any(REFUSED in str(record) for record in host.records("deny", task=task))


def test_the_manual_lists_these_clients():
    manual = (ROOT / "docs/agents.md").read_text()
    table = manual.partition("## Clients that work\n")[2].partition("\n#")[0]
    rows = re.findall(r"^\| (.+) \| (.+) \| (.+) \|$", table, flags=re.M)[1:]
    listed = [(kind, name, needs) for kind, names, needs in rows for name in names.split("; ")]
    assert listed == [(client.language, client.name, client.needs) for client in CLIENTS]
