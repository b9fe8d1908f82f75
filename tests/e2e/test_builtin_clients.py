"""The built-in templates for package registries, GitLab and clouds, each with a real client inside
`chit run`, against stand-ins. A secret is added with the command that the refusal prints."""

import base64
import gzip
import hashlib
import json
import shutil
import urllib.parse
from pathlib import Path

import pytest

from harness import Origin, need, run, scratch
from harness.aws import aws_tools, verified_scope
from harness.google import HOSTS, Google, key_file
from harness.process import need_conda
from harness.sandbox import need_node_module
from harness.vendor import rfc3339

pytestmark = pytest.mark.release_only


def add_as_hinted(broker, grant, value):
    refusal = broker.chit("task", "create", "--grant", grant, check=1).stderr
    command = refusal.partition("hint: ")[2].partition(" < ")[0]
    command = command.replace("ROLE_ARN", "arn:aws:iam::123456789012:role/agents")
    broker.chit(*command.split()[1:], input=value)


def inside(broker, grant, script, *mounts, **options):
    """What the script prints. Nothing may be refused."""
    flags = [f"--mount={mount}" for mount in mounts]
    result = broker.run(grant, script, *flags, check=False, **options)
    refused = [str(record) for record in broker.records("deny")]
    clean = result.returncode == 0 and " 0 refusals" in result.stderr
    assert clean, "\n".join([result.stdout, result.stderr, *refused])
    return result.stdout


def node_work():
    work = scratch()
    shutil.copy(Path(__file__).parent / "clients/gemini.mjs", work)
    return work, f"{need_node_module('@google/genai')}:{work}/node_modules"


def test_pnpm_audit(make_broker, origin):
    modules, work = need_node_module("pnpm"), scratch()
    counts = dict.fromkeys(["info", "low", "moderate", "high", "critical"], 0)
    origin.route("/-/*", (200, {}, {"advisories": {}, "metadata": {"vulnerabilities": counts}}))
    (work / "package.json").write_text("{}")
    (work / "pnpm-lock.yaml").write_text("lockfileVersion: '9.0'\nimporters:\n  .: {}\n")
    broker = make_broker(hosts={"registry.npmjs.org": origin})
    script = f"npm_config_update_notifier=false node {modules}/pnpm/bin/pnpm.cjs audit"

    assert "No known vulnerabilities" in inside(broker, "npm-read", script, modules, cwd=work)


def test_gem_and_bundler(make_broker, origin):
    work = scratch()
    spec = 'Gem::Specification.new("demo", "1.0") { |s| s.summary = s.author = "x" }'
    (work / "demo.gemspec").write_text(spec)
    run(need("gem"), "build", "demo.gemspec", cwd=work)
    dump = "print Zlib.deflate(Marshal.dump(Gem::Specification.load('demo.gemspec')))"
    quick = run("ruby", "-rzlib", "-e", dump, cwd=work, text=False).stdout
    gem = (work / "demo-1.0.gem").read_bytes()
    info = f"---\n1.0 |checksum:{hashlib.sha256(gem).hexdigest()}\n"
    versions = f"---\ndemo 1.0 {hashlib.md5(info.encode()).hexdigest()}\n"
    for path, text in {"/info/demo": info, "/versions": versions}.items():
        origin.route(path, (200, {"ETag": f'"{hashlib.md5(text.encode()).hexdigest()}"'}, text))
    origin.route("/gems/demo-1.0.gem", (200, {}, gem))
    origin.route("/quick/Marshal.4.8/demo-1.0.gemspec.rz", (200, {}, quick))
    broker = make_broker(hosts={"rubygems.org": origin, "index.rubygems.org": origin})
    script = """
        gem install --no-document --install-dir gems demo
        printf 'source "https://rubygems.org"\\ngem "demo"\\n' > Gemfile
        BUNDLE_PATH=vendor bundle install
    """

    printed = inside(broker, "rubygems-read:package=demo", script)
    assert "Successfully installed demo-1.0" in printed and "Installing demo 1.0" in printed


def test_apt(make_broker):
    deb = b"!<arch>\n"
    packages = (
        "Package: demo\nVersion: 1:1.0+b1~x\nArchitecture: all\nFilename: pool/demo_1.0+b1~x.deb\n"
        f"Size: {len(deb)}\nSHA256: {hashlib.sha256(deb).hexdigest()}\n"
    )
    script = """
        mkdir -p lists/partial
        echo 'deb [trusted=yes arch=all] http://deb.debian.org/debian test main' > sources.list
        set -- -o Dir::Etc=$PWD -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD \\
            -o Dir::State::Status=/dev/null -o APT::Sandbox::User=$(id -un)
        apt-get "$@" update && apt-get "$@" download demo && cat demo*.deb
    """
    with Origin() as mirror:
        mirror.route("/*", (404, {}, ""))
        index = "/debian/dists/test/main/binary-all/Packages.gz"
        mirror.route(index, (200, {}, gzip.compress(packages.encode())))
        mirror.route("/debian/pool/*", (200, {}, deb))
        broker = make_broker(hosts={"deb.debian.org:80": mirror})
        assert inside(broker, "apt-read", script).endswith(deb.decode())


def test_maven(make_broker, origin):
    need("mvn")
    work, name = scratch(), "<groupId>org.acme</groupId><artifactId>base</artifactId>"
    start, name = "<project><modelVersion>4.0.0</modelVersion>", f"{name}<version>1</version>"
    parent, path = (
        f"{start}{name}<packaging>pom</packaging></project>",
        "/org/acme/base/1/base-1.pom",
    )
    child = f"{start}<parent>{name}</parent><artifactId>app</artifactId></project>"
    (work / "pom.xml").write_text(child)
    origin.route(f"/maven2{path}", (200, {}, parent))
    origin.route(f"/maven2{path}.sha1", (200, {}, hashlib.sha1(parent.encode()).hexdigest()))
    broker = make_broker(hosts={"repo.maven.apache.org": origin})

    printed = inside(broker, "maven-read:group=org/acme", "mvn -B -C validate", cwd=work)
    assert "BUILD SUCCESS" in printed


def test_glab(make_broker, origin):
    glab, project = need_conda("glab", "glab"), "/api/v4/projects/acme%2Fapp"
    url = "https://gitlab.com/acme/app/-/merge_requests/7"
    user = {"id": 1, "username": "bot"}
    about = {"id": 42, "path_with_namespace": "acme/app", "runners_token": "GR13runner"}
    about.update(path="app", namespace={"path": "acme"}, merge_requests_enabled=True)
    about.update(merge_requests_access_level="enabled", can_create_merge_request_in=True)
    about.update(http_url_to_repo="https://gitlab.com/acme/app.git", default_branch="main")
    request = {"id": 1, "iid": 7, "title": "Fix", "state": "opened", "web_url": url, "author": user}
    request.update(created_at=rfc3339(0), updated_at=rfc3339(0), references={"full": "acme/app!7"})
    origin.route("/*", (200, {}, request))
    origin.route("/api/v4/user", (200, {}, user))
    origin.route("/api/v4/users", (200, {}, [user]))
    origin.route(project, (200, {}, about))
    origin.route(f"{project}/merge_requests", (200, {}, [request]), method="GET")
    origin.route(f"{project}/merge_requests/7/discussions", (200, {}, {"id": "d", "notes": [user]}))
    broker, grant = make_broker(hosts={"gitlab.com": origin}), "gitlab-mr:repo=acme/app"
    add_as_hinted(broker, grant, "glpat-0123456789")
    script = f"""
        export PATH={glab.parent}:$PATH GLAB_CHECK_UPDATE=false GLAB_SEND_TELEMETRY=false
        git init -q && git remote add origin https://gitlab.com/acme/app.git
        glab mr create -s agent/fix -b main -t Fix -d Text --reviewer bot --label bug --yes
        glab mr list && glab mr view 7 && glab mr update 7 -t Better && glab mr note 7 -m Done
        glab api projects/acme%2Fapp
    """

    printed = inside(broker, grant, script, glab.parent)
    assert url in printed and "runners_token" in printed and "GR13runner" not in printed
    assert [r.method for r in origin.requests if r.method != "GET"] == ["POST", "PUT", "POST"]


def test_the_aws_cli_calls_bedrock(make_broker, origin):
    tools, grant = aws_tools(), "bedrock-api:region=eu-west-1"
    key = {"AccessKeyId": "ASIATEMPORARY0000000", "SecretAccessKey": "t" * 40}
    made = {**key, "SessionToken": "session" * 9, "Expiration": rfc3339(2**32)}
    made = "".join(f"<{name}>{value}</{name}>" for name, value in made.items())
    made = f"<AssumeRoleResult><Credentials>{made}</Credentials></AssumeRoleResult>"
    origin.route("/", (200, {}, f"<AssumeRoleResponse>{made}</AssumeRoleResponse>"))
    origin.route("/model/*", (200, {}, {"output": {"message": {"content": [{"text": "hello"}]}}}))
    hosts = {f"{name}.eu-west-1.amazonaws.com": origin for name in ("sts", "bedrock-runtime")}
    broker = make_broker(hosts=hosts)
    add_as_hinted(broker, grant, json.dumps({**key, "AccessKeyId": "AKIAIOSFODNN7EXAMPLE"}))
    model = "arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.test-v1:0"
    script = f"""{tools}/aws bedrock-runtime converse --region eu-west-1 --model-id {model} \\
        --messages '[{{"role": "user", "content": [{{"text": "Hi"}}]}}]'"""

    assert "hello" in inside(broker, grant, script, tools.parent)
    mint, call = origin.requests
    assert "bedrock:InvokeModel" in mint.form["Policy"]
    assert verified_scope(call, *key.values()) == "eu-west-1/bedrock"


def generate(request):
    reply = {"candidates": [{"content": {"parts": [{"text": "hello"}]}}]}
    if request.query.get("alt") != "sse":
        return 200, {}, reply
    return 200, {"Content-Type": "text/event-stream"}, f"data: {json.dumps(reply)}\n\n"


def test_googles_sdk_calls_gemini(make_broker, origin):
    work, modules = node_work()
    origin.route("/*", generate)
    broker = make_broker(hosts={"generativelanguage.googleapis.com": origin})
    add_as_hinted(broker, "gemini-api", "key-0123456789")

    assert inside(broker, "gemini-api", "node gemini.mjs", modules, cwd=work) == "hello\n" * 2
    assert {r.headers["X-Goog-Api-Key"] for r in origin.requests} == {"key-0123456789"}


@pytest.fixture
def google(ca):
    with Google(ca) as server:
        yield server


def token_of(request):
    return request.headers["Authorization"].removeprefix("Bearer ")


def test_googles_sdk_calls_vertex(make_broker, origin, google):
    (work, modules), grant = node_work(), "vertex-api:project=acme,region=europe-west4"
    origin.route("/*", generate)
    hosts = {f"{start}aiplatform.googleapis.com": origin for start in ("", "europe-west4-")}
    broker = make_broker(hosts={**dict.fromkeys(HOSTS, google), **hosts})
    add_as_hinted(broker, grant, key_file())
    script = "node gemini.mjs acme europe-west4; node gemini.mjs acme global"

    assert inside(broker, grant, script, modules, cwd=work) == "hello\n" * 4
    assert all(token_of(request) in google.tokens for request in origin.requests)


def test_gcloud_reads_and_writes_below_a_prefix(make_broker, origin, google):
    gcloud, base = need_conda("google-cloud-sdk", "gcloud"), "/storage/v1/b/data/o"
    digest = base64.b64encode(hashlib.md5(b"1,2\n").digest()).decode()
    about = {
        "bucket": "data",
        "name": "in/a.csv",
        "size": "4",
        "generation": "1",
        "md5Hash": digest,
        "mediaLink": f"https://storage.googleapis.com/download{base}/in%2Fa.csv?alt=media",
    }

    def get(request):
        if request.query.get("alt") == "media":
            return 200, {"Content-Range": "bytes 0-3/4"}, "1,2\n"
        found = urllib.parse.unquote(request.path).endswith("/in/a.csv")
        return (200, {}, about) if found else (404, {}, {"error": {"code": 404}})

    def listing(request):
        found = "in/a.csv".startswith(request.query["prefix"])
        return 200, {}, {"items": [about] if found else []}

    origin.route("/*", get)
    origin.route(base, listing)
    origin.route("/storage/v1/b/data/storageLayout", (200, {}, {"bucket": "data"}))
    origin.route(f"/upload{base}", (200, {}, {**about, "name": "in/b.csv"}))
    broker = make_broker(hosts={**dict.fromkeys(HOSTS, google), "storage.googleapis.com": origin})
    grant = "gcs-write:bucket=data,prefix=in/"
    add_as_hinted(broker, grant, key_file())
    script = f"""
        export PATH={gcloud.parent}:$PATH CLOUDSDK_CORE_CHECK_GCE_METADATA=false
        export CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK=true
        export CLOUDSDK_CORE_DISABLE_USAGE_REPORTING=true
        # That setting leaves one probe of the metadata server, which a cached answer stops.
        export CLOUDSDK_CONFIG=$HOME/gcloud NO_GCE_CHECK=true
        mkdir $CLOUDSDK_CONFIG && printf False > $CLOUDSDK_CONFIG/gce
        gcloud storage ls "gs://data/in/*"
        gcloud storage cp gs://data/in/a.csv . && cat a.csv
        gcloud storage cp a.csv gs://data/in/b.csv
    """

    assert inside(broker, grant, script, gcloud.parents[1]) == "gs://data/in/a.csv\n1,2\n"
    # The name of an upload may stand in its body, where only Google can judge it.
    token = token_of(origin.requests[-1])
    asked = [("write", "in/b.csv"), ("write", "b.csv"), ("read", "a.csv"), ("delete", "in/a.csv")]
    allowed = [(op, name) for op, name in asked if google.permits(token, op, "data", name)]
    assert allowed == asked[:1]
