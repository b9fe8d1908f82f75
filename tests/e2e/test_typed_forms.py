"""Values as people type them mean what they meant."""

from datetime import datetime

import pytest

from harness.sandbox import stock

FORGE = {
    "name": "forge",
    "secret": "forge",
    "origin": "https://forge.test",
    "params": {
        "repo": {"match": "acme/*", "form": "repository"},
        "branch": {"match": "**", "default": "fix"},
    },
    "allow": [
        {"git": "fetch", "repo": "${repo}"},
        {"git": "push", "repo": "${repo}", "refs": ["refs/heads/${branch}"]},
        {"http": "GET", "path": "/repos/${repo}/docs/**"},
    ],
}
# Without the form, the server may mind the case of its paths.
FILES = {**FORGE, "name": "files", "params": {**FORGE["params"], "repo": {"match": "acme/*"}}}
PUSH = """git clone -q https://forge.test/acme/api.git .; git commit -qm x --allow-empty
    git push -q origin @:refs/heads/fix; ! git push -q origin @:main"""


@pytest.fixture(scope="module")
def host(make_shared_broker, forge):
    broker = stock(make_shared_broker(), forge)
    broker.apply(FORGE, FILES)
    return broker


@pytest.mark.parametrize(
    "params",
    [
        "repo=https://forge.test/acme/api.git",
        "repo=https://me:a-token@Forge.test/acme/api/",
        "repo=git@forge.test:acme/api.git",
        "repo=ssh://git@forge.test:2222/acme/api",
        "repo=forge.test/acme/api",
        "repo=https://forge.test/acme/api/-/tree/main",
        "repo=Acme/API",
        "repo=acme/api,branch=refs/heads/fix",
    ],
)
def test_a_repository_and_a_branch(host, forge, params):
    forge.create("acme/api")
    host.run(f"forge:{params}", PUSH)
    assert "refs/heads/fix" in forge.refs("acme/api")
    assert "a-token" not in str(host.records())


def test_a_repository_has_no_case_in_a_path_but_the_rest_has(host):
    def allowed(grant, path):
        task = host.task(grant)
        task.get(f"https://forge.test{path}")
        return bool(task.records("use"))

    assert allowed("forge:repo=Acme/API", "/repos/acme/api/docs/a")
    assert allowed("forge:repo=acme/api", "/repos/Acme/API/docs/a")
    assert not allowed("forge:repo=acme/api", "/repos/acme/api/Docs/a")
    assert not allowed("forge:repo=acme/api", "/repos/acme/API2/docs/a")
    assert not allowed("files:repo=acme/api", "/repos/acme/API/docs/a")
    assert not allowed("files:repo=ACME/api", "/repos/ACME/api/docs/a")


def test_a_template_may_ask_for_the_suffix(host):
    host.apply(
        {**FORGE, "name": "suffix", "params": {**FORGE["params"], "repo": {"match": "*.git"}}}
    )
    assert host.task("suffix:repo=api.git").info["grants"][0]["params"]["repo"] == "api.git"


def test_a_repository_on_another_host_is_refused(host):
    said = host.run("forge:repo=https://u:a-token@other.test/acme/api", "true", check=1).stderr
    assert "on other.test, but the template is for forge.test" in said and "a-token" not in said
    said = host.run("forge:repo=https://forge.test:8443/acme/api", "true", check=1).stderr
    assert "on forge.test:8443, but" in said


@pytest.mark.parametrize("ttl, means", [("1.5h", "90m"), ("30 min", "30m"), ("1 Hour 5m", "65m")])
def test_a_duration(host, ttl, means):
    def minutes(text):
        task = host.json("task", "create", "--grant", "other", "--ttl", text)
        start, end = (datetime.fromisoformat(task[key]) for key in ("created_at", "expires_at"))
        return round((end - start).total_seconds() / 60)

    assert minutes(ttl) == minutes(means) == int(means[:-1])


def test_an_origin_without_its_scheme(host):
    origins = "--origin", "Forge.test", "--origin", "api.test:8443/"
    added = host.json("secret", "add", "bare", *origins, input="a-value-of-some-length")
    assert added["origins"] == ["https://forge.test", "https://api.test:8443"]


@pytest.mark.parametrize(
    "grant, words",
    [
        ("web-read:host=https://Docs.Example.com/", "GET https://docs.example.com/a"),
        ("web-read:host=docs.example.com:443", "GET https://docs.example.com/a"),
        ("maven-read:group=org.apache.commons", "GET /maven2/org/apache/commons/a/1/a.jar"),
        ("go-read:package=github.com/BurntSushi/toml", "GET /github.com/!burnt!sushi/toml/@latest"),
        ("s3-read:bucket=s3://data/", "read s3://data/a"),
    ],
)
def test_the_names_of_built_in_templates(host, grant, words):
    host.chit("template", "explain", grant, *words.split())


def test_a_refused_value_is_described(host):
    said = host.run("web-read:host=https://docs.example.com/page", "true", check=1).stderr
    assert "without a path or a port" in said
