"""The built-in templates with static tokens, and the real gh against a stand-in for GitHub."""

import json
import re
import types

import pytest

from harness import Origin, need, run

PULL_URL = "https://github.com/acme/app/pull/7"
PULL = {
    "id": "PR_7",
    "number": 7,
    "state": "OPEN",
    "url": PULL_URL,
    "title": "Fix",
    "mergeStateStatus": "CLEAN",
    "headRefName": "agent/fix",
    "baseRefName": "main",
}
REPOSITORY = {
    "id": "R_1",
    "name": "app",
    "owner": {"login": "acme"},
    "viewerPermission": "WRITE",
    "defaultBranchRef": {"name": "main"},
}


def answer_graphql(request):
    query = request.json["query"]
    if "createPullRequest" in query:
        data = {"createPullRequest": {"pullRequest": {"id": "PR_7", "url": PULL_URL}}}
    elif "mergePullRequest" in query:
        data = {"mergePullRequest": {"clientMutationId": ""}}
    elif "__type(" in query:
        data = {alias: {"fields": []} for alias in re.findall(r"(\w+): __type", query)}
    elif "pullRequests(" in query:
        data = {"repository": {"pullRequests": {"nodes": []}}}
    elif "pullRequest(" in query:
        data = {"repository": {"pullRequest": PULL}}
    else:
        data = {"repository": REPOSITORY, "repo_000": REPOSITORY, "viewer": {"login": "bot"}}
        data = {key: value for key, value in data.items() if key in query}
    return 200, {}, {"data": data}


@pytest.fixture(scope="module")
def hub(ca, forge, make_shared_broker):
    """A broker whose secret `github` was added with the command that the refusal printed."""
    with Origin(ca) as api:
        api.route("/graphql", answer_graphql)
        broker = make_shared_broker(hosts={"github.com": forge, "api.github.com": api})
        command = hint_for(broker, "github-push:repo=acme/app")
        assert command.startswith("gh auth token | chit secret add github --origin ")
        broker.chit(*command.split()[5:], input=forge.token)
        forge.create("acme/app")
        yield types.SimpleNamespace(broker=broker, api=api)


def hint_for(broker, grant):
    refusal = broker.chit("task", "create", "--grant", grant, check=1).stderr
    return refusal.partition("hint: ")[2].strip()


def mutations(api):
    queries = [r.json["query"] for r in api.requests if r.path == "/graphql"]
    return [query for query in queries if query.lstrip().startswith("mutation")]


@pytest.mark.release_only
def test_gh_opens_a_pull_request_but_cannot_merge_it(hub, forge):
    need("gh")
    script = """
        export GH_NO_UPDATE_NOTIFIER=1
        git clone -q https://github.com/acme/app.git && cd app
        git switch -q -c agent/fix && git commit -q --allow-empty -m Fix
        git push -q -u origin agent/fix
        gh pr create --head agent/fix --title Fix --body 'Says mutation { mergePullRequest }'
        gh pr merge 7 --merge || echo "merge failed"
    """
    identity = (
        "git config --global user.name Test; git config --global user.email t@example.invalid"
    )
    grants = ["github-push:repo=acme/app,branch=agent/fix", "github-pr:repo=acme/app"]
    result = hub.broker.run(grants, identity + script)

    assert result.stdout.split("\n")[:2] == [PULL_URL, "merge failed"]
    assert "mutation mergePullRequest at /graphql is not allowed" in result.stderr
    assert "refs/heads/agent/fix" in forge.refs("acme/app")
    assert ["createPullRequest" in query for query in mutations(hub.api)] == [True]
    assert {r.headers["Authorization"] for r in hub.api.requests} == {f"Bearer {forge.token}"}


MERGE = 'mergePullRequest(input: {pullRequestId: "PR_7"}) { clientMutationId }'
CREATE = "createPullRequest(input: $input) { pullRequest { id } }"
DISGUISES = {
    "alias": {"query": f"mutation {{ createPullRequest: {MERGE} }}"},
    "fragment": {"query": f"mutation {{ {CREATE} ...F }} fragment F on Mutation {{ {MERGE} }}"},
    "inline fragment": {"query": f"mutation {{ ... @skip(if: false) {{ {MERGE} }} }}"},
    "second operation": {
        "query": f"mutation A {{ {CREATE} }} mutation B {{ {MERGE} }}",
        "operationName": "B",
    },
    "batch": [{"query": f"mutation {{ {CREATE} }}"}, {"query": f"mutation {{ {MERGE} }}"}],
}


def test_no_disguise_gets_a_merge_through(hub):
    task = hub.broker.task("github-pr:repo=acme/app")
    hub.api.forget()
    for name, body in DISGUISES.items():
        reply = task.request("POST", "https://api.github.com/graphql", json=body)
        assert reply.status == 403 and "mergePullRequest" in reply.text, name
    merge = json.dumps({"query": f"mutation {{ {MERGE} }}"})
    for method, path in [
        ("POST", "/graphql/"),
        ("POST", "/GraphQL"),
        ("PUT", "/repos/acme/app/pulls/7/merge"),
        ("POST", "/repos/acme/app/merges"),
        ("PATCH", "/repos/acme/app/git/refs/heads/main"),
    ]:
        assert task.request(method, f"https://api.github.com{path}", body=merge).status == 403, path
    assert hub.api.requests == []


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
    names = ["github-read", "github-push", "github-pr", "gitlab-read", "gitlab-push"]
    task = broker.task(*(f"{name}:repo=acme/app" for name in names))
    kinds = [grant["secret_kind"] for grant in task.info["grants"]]
    assert kinds == ["github-app"] * 3 + ["gitlab"] * 2
