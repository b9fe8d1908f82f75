"""A stand-in for what gh asks of GitHub. It answers any GraphQL query in that query's own shape,
with values that go by the names of the fields, and checks nothing."""

import io
import re
import zipfile

from .origin import Origin

API, PULL_URL = "https://api.github.com", "https://github.com/acme/app/pull/7"
CLONE_TOKEN = "AAB3CLONETOKEN"
LOGS = "results-receiver.actions.githubusercontent.com"
WHEN = "2030-01-02T03:04:05Z"
VALUES = {
    **dict.fromkeys(["createdAt", "updatedAt", "startedAt", "completedAt", "publishedAt"], WHEN),
    **dict.fromkeys(["hasIssuesEnabled", "viewerDidAuthor"], True),
    **dict.fromkeys(["totalCount", "issueCount"], 1),
    "number": 7,
    "title": "Fix",
    "body": "Text",
    "state": "OPEN",
    "url": PULL_URL,
    "login": "bot",
    "name": "app",
    "slug": "core",
    "tagName": "v1",
    "status": "COMPLETED",
    "conclusion": "SUCCESS",
    "headRefName": "agent/fix",
    "baseRefName": "main",
    "mergeStateStatus": "CLEAN",
    "viewerPermission": "WRITE",
    "tempCloneToken": CLONE_TOKEN,
}
BY_OWNER = {
    ("owner", "login"): "acme",
    ("headRepositoryOwner", "login"): "acme",
    ("defaultBranchRef", "name"): "main",
    ("labels", "name"): "bug",
    ("label", "name"): "bug",
    ("contexts", "name"): "build",
    ("contexts", "state"): None,
    ("contexts", "__typename"): "CheckRun",
    ("issueOrPullRequest", "__typename"): "Issue",
}
EMPTY = re.compile(r"reactionGroups|.*CountsByState|.*Templates")
# By these, gh finds out that it talks to a current GitHub.
FEATURES = {
    "fields": "isInMergeQueue checkRunCount event visibility autoMergeAllowed immutable".split(),
    "enumValues": ["ISSUE", "ISSUE_ADVANCED"],
}


def _selections(tokens):
    """Takes up to the closing brace, as (key, field, selections) or (None, fragment, None)."""
    found = []
    while (token := tokens.pop(0)) != "}":
        if token == "..." and tokens[0] == "on":
            del tokens[:3]
            found += _selections(tokens)
        elif token == "...":
            found.append((None, tokens.pop(0), None))
        else:
            name = tokens.pop(0) and tokens.pop(0) if tokens[0] == ":" else token
            below = tokens.pop(0) and _selections(tokens) if tokens[0] == "{" else None
            found.append((token, name, below))
    return found


def _definitions(query):
    """The selections of each fragment by its name, and of the operation under None."""
    query = re.sub(r"\([^()]*\)|@\w+", "", re.sub(r'"(\\.|[^"\\])*"', "", query))
    tokens, found = re.findall(r"\w+|\.\.\.|[{}:]", query), {}
    while tokens:
        name = tokens[1] if tokens[0] == "fragment" else None
        del tokens[: tokens.index("{") + 1]
        found[name] = _selections(tokens)
    return found


def _fill(selections, fragments, owner, wanted):
    data = {}
    for key, name, below in selections:
        if key is None:
            data.update(_fill(fragments[name], fragments, owner, wanted))
        elif name == "id":
            data[key] = f"ID_{owner}"
        elif below is None:
            data[key] = BY_OWNER.get((owner, name), VALUES.get(name))
        elif name in FEATURES:
            data[key] = [{"name": feature} for feature in FEATURES[name]]
        elif EMPTY.fullmatch(name) or (name == "nodes" and not wanted(owner)):
            data[key] = []
        elif name in ("parent", "autoMergeRequest"):
            data[key] = None
        else:
            inner = owner if name in ("nodes", "edges", "node") and owner else name
            value = _fill(below, fragments, inner, wanted)
            data[key] = [value] if name in ("nodes", "edges") else value
    return data


def _graphql(request):
    definitions = _definitions(request.json["query"])
    # No pull request is open yet for a branch with this name.
    new = (request.json.get("variables") or {}).get("headRefName") == "agent/new"
    data = _fill(
        definitions[None], definitions, None, lambda of: not (new and of == "pullRequests")
    )
    return 200, {}, {"data": data}


def _issues(request):
    page = int(request.query.get("page", 1))
    link = {"Link": f'<{API}/repositories/42/issues?page=2>; rel="next"'} if page == 1 else {}
    return 200, link, [{"number": page}]


def _logs():
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name in ("0_build.txt", "build/1_test.txt"):
            archive.writestr(name, "the test failed\n")
    return out.getvalue()


class GitHubApi(Origin):
    """Serves acme/app, as api.github.com, the host of raw files, and that of logs."""

    def __init__(self, ca):
        super().__init__(ca)
        app, failed = "/repos/acme/app", {"status": "completed", "conclusion": "failure"}
        step = {"name": "test", "number": 1, **failed}
        job = {"id": 3, "run_id": 5, "name": "build", "steps": [step], **failed}
        run = {"id": 5, "name": "CI", "workflow_id": 9, "created_at": WHEN, **failed}
        run["jobs_url"] = f"{API}{app}/actions/runs/5/jobs"
        workflow = {"id": 9, "name": "CI", "state": "active"}
        found = {"number": 7, "title": "Fix", "repository_url": API + app}
        for path, body in {
            f"{app}/*": {},
            "/user": {"login": "bot"},
            "/search/*": {"total_count": 1, "items": [found]},
            app: {"name": "app", "temp_clone_token": CLONE_TOKEN},
            f"{app}/readme": {"name": "README", "content": "UmVhZCBtZQ=="},
            f"{app}/actions/runs": {"total_count": 1, "workflow_runs": [run]},
            f"{app}/actions/runs/5": run,
            f"{app}/actions/runs/5/jobs": {"total_count": 1, "jobs": [job]},
            f"{app}/actions/workflows": {"total_count": 1, "workflows": [workflow]},
            f"{app}/actions/workflows/9": workflow,
            f"{app}/check-runs/3/annotations": [],
            "/logs.zip": _logs(),
            "/acme/app/main/README": "Read me",
        }.items():
            self.route(path, (200, {}, body))
        self.route("/", (200, {"X-OAuth-Scopes": "repo, read:org"}, {}))
        self.route("/graphql", _graphql)
        self.route(f"{app}/issues", _issues)
        self.route(
            f"{app}/actions/runs/5/logs", (302, {"Location": f"https://{LOGS}/logs.zip"}, "")
        )
