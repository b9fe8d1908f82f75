"""The built-in templates: how their secrets are added, and what they say of themselves."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness import run, wait_for


def hint_for(broker, grant):
    refusal = broker.chit("task", "create", "--grant", grant, check=1).stderr
    return refusal.partition("hint: ")[2].strip()


def test_the_hint_for_a_missing_secret_works_as_printed(make_broker, origin):
    calls = {
        "anthropic-api": ("POST", "api.anthropic.com", "/v1/messages", "x-api-key", "key"),
        "openai-api": ("POST", "api.openai.com", "/v1/responses", "Authorization", "Bearer key"),
        "gitlab-read:repo=acme/app": (
            *("GET", "gitlab.com", "/api/v4/projects/acme%2Fapp/issues"),
            *("Authorization", "Bearer key"),
        ),
    }
    broker = make_broker(hosts={call[1]: origin for call in calls.values()})
    for grant, (method, host, path, header, value) in calls.items():
        command = hint_for(broker, grant).partition(" < ")[0]
        broker.chit(*command.split()[1:], input="key-0123456789")
        assert broker.task(grant).request(method, f"https://{host}{path}").status == 200
        assert origin.requests[-1].path == path
        assert origin.requests[-1].headers[header] == f"{value}-0123456789"

    command = hint_for(broker, "s3-read:bucket=data,region=eu-west-1").partition(" < ")[0]
    command = command.replace("ROLE_ARN", "arn:aws:iam::123456789012:role/agents")
    keys = {"AccessKeyId": "AKIAIOSFODNN7EXAMPLE", "SecretAccessKey": "s" * 40}
    broker.chit(*command.split()[1:], input=json.dumps(keys))
    broker.task("s3-write:bucket=data,region=eu-west-1,prefix=out/")


def test_the_forge_templates_also_fit_the_minting_kinds(broker):
    key = run("openssl", "genrsa", "2048").stdout
    origins = ("https://github.com", "https://api.github.com")
    broker.add_secret("github", key, *origins, kind="github-app", app_id="1")
    broker.add_secret("gitlab", "glpat-0123456789", "https://gitlab.com", kind="gitlab")
    names = [f"github-{name}" for name in ("read", "push", "pr", "dev")]
    names += [f"gitlab-{name}" for name in ("read", "push", "mr")]
    task = broker.task(*(f"{name}:repo=acme/app" for name in names))
    kinds = [grant["secret_kind"] for grant in task.info["grants"]]
    assert kinds == ["github-app"] * 4 + ["gitlab"] * 3


def test_a_way_out_is_named_wherever_the_template_is_shown(broker):
    words = "the module proxy contacts any host"
    task, asking = broker.task("go-read"), broker.task("npm-read", ask=["go-read"])
    shown = [
        broker.chit("template", "list"),
        broker.chit("template", "show", "go-read"),
        broker.chit("template", "explain", "go-read", "GET", "/a.test/b/@v/list"),
        broker.chit("task", "create", "--grant", "go-read"),
        broker.chit("task", "show", task.id),
        broker.run("go-read", "true"),
        task.shim("grants"),
        asking.shim("grants"),
    ]
    assert [result.args for result in shown if words not in result.stdout + result.stderr] == []
    assert words not in broker.task("go-read:package=a.test/b").shim("grants").stdout

    with ThreadPoolExecutor() as pool:
        pool.submit(asking.api, "POST", "/v1/leases", {"grant": "go-read", "reason": "Build"})
        [approval] = wait_for(lambda: broker.api("GET", "/v1/approvals").json)
        asking.end()
    assert words in approval["caution"]


def test_web_read_takes_any_host_name_and_nothing_more(make_broker, origin):
    broker = make_broker(hosts={"docs.eu.example.test": origin})
    script = """
        curl -fsS https://docs.eu.example.test/a && ! curl -fs -d x https://docs.eu.example.test/a
    """
    assert broker.run("web-read:host=Docs.EU.example.test", script).stdout == "ok"
    for host in ["*.test", "a.test/path", "user@a.test", "a..test"]:
        broker.chit("task", "create", "--grant", f"web-read:host={host}", check=1)


def test_a_stored_template_keeps_a_name_that_is_now_built_in(make_broker, origin):
    broker = make_broker(hosts={"api.test": origin})
    rule = {"http": "POST", "path": "/a"}
    broker.apply({"name": "web-read", "origin": "https://api.test", "allow": [rule]})
    assert broker.restart().task("web-read").request("POST", "https://api.test/a").status == 200


def test_gcs_refuses_a_token_that_google_would_not_hold_to_the_prefix(broker):
    broker.add_secret("google", "ya29.0123456789", "https://storage.googleapis.com")
    assert "--kind gcp" in hint_for(broker, "gcs-write:bucket=data,prefix=in/")
