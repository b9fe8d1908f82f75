"""Requests that can be made as large as a limit allows, and a template that allows them."""

import json

from .proxy import template

API = "https://api.test"
TEMPLATE = template(
    "sizes",
    {"git": "push", "repo": "acme/app", "refs": ["refs/heads/**"]},
    {"graphql": "query", "path": "/graphql", "fields": ["f*"]},
    {"http": "GET", "path": "/files/**/end"},
    unenforced=["repo"],
)


def push(refs):
    lines = [f"{'0' * 40} {'1' * 40} refs/heads/{'x' * 40}-{n}" for n in range(refs)]
    lines[0] += "\0report-status"
    body = "".join(f"{len(line) + 4:04x}{line}" for line in lines) + "0000"
    kind = {"Content-Type": "application/x-git-receive-pack-request"}
    return {
        "method": "POST",
        "target": "/acme/app.git/git-receive-pack",
        "body": body,
        "headers": kind,
    }


def _graphql(query):
    kind = {"Content-Type": "application/json"}
    return {
        "method": "POST",
        "target": "/graphql",
        "body": json.dumps({"query": query}),
        "headers": kind,
    }


def graphql_fields(count):
    return _graphql("{" + " ".join(f"f{n}" for n in range(count)) + "}")


def graphql_bytes(size):
    return _graphql("{f{" + "a " * ((size - 20) // 2) + "}}")


def url(size):
    return {"method": "GET", "target": "/files/" + "a/" * ((size - 20) // 2) + "end"}


# What grows, the request for a size, and the limit that docs/limits.md states.
GROWING = [
    ("refs in a push", push, 100_000),
    ("GraphQL fields", graphql_fields, 20_000),
    ("bytes of GraphQL", graphql_bytes, 1 << 20),
    ("bytes of a URL", url, 16 << 10),
]
