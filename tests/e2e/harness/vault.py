"""A secret and a template for tests of the store, and ways to look into its files."""

import contextlib
import sqlite3

MASTER = "master-7f3a9c1e5b2d8046"
TEMPLATE = {
    "name": "api",
    "description": "Read the test API",
    "secret": "api",
    "origin": "https://api.test",
    "allow": [{"http": ["GET"], "path": "/**"}],
    "ttl": "1h",
}


def stock(broker):
    """Adds the secret and the template, both named `api`."""
    broker.add_secret("api", MASTER, "https://api.test")
    broker.apply(TEMPLATE)
    return broker


def assert_serves(task, origin, token=None):
    """The task's request reaches the upstream, with the secret."""
    reply = task.get("https://api.test/probe", token=token)
    assert reply.status == 200, reply
    assert origin.requests[-1].headers["Authorization"] == f"Bearer {MASTER}"


def sql(database, statement, *values):
    with contextlib.closing(sqlite3.connect(database)) as db, db:
        return db.execute(statement, values).fetchall()


def files_with(directory, *needles):
    """The files under a directory that hold any of these byte strings."""
    files = (path for path in directory.rglob("*") if path.is_file())
    return [path for path in files if any(map(path.read_bytes().__contains__, needles))]
