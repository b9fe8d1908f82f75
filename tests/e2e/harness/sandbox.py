"""What the tests of `chit run` and the shim share."""

import contextlib
import os
import select
import signal

import pytest

from .process import CACHE, DEADLINE, NOBODY, _missing, children

API = {
    "name": "api",
    "description": "Read the test API",
    "secret": "api",
    "origin": "https://api.test",
    "allow": [{"http": ["GET", "PUT"], "path": "/v1/**"}],
    "deny": [{"http": "GET", "path": "/v1/admin/**"}],
    "env": ["API_KEY"],
}
OTHER = {"name": "other", "origin": "https://other.test", "allow": [{"http": "GET", "path": "/**"}]}
PUSH = {
    "name": "push",
    "secret": "forge",
    "origin": "https://forge.test",
    "params": {"repo": {"match": "acme/*"}},
    "allow": [
        {"git": "fetch", "repo": "${repo}"},
        {"git": "push", "repo": "${repo}", "refs": ["refs/heads/agent/**"]},
    ],
}
API_SECRET = "api-5ec7e7-0f-the-sandbox-tests"

# A broker's uid: whoever runs the tests and, if that is root, an ordinary user too.
USERS = [
    pytest.param(None, id="self"),
    pytest.param(NOBODY, id="nobody", marks=pytest.mark.skipif(os.getuid(), reason="needs root")),
]


def stock(broker, forge):
    """Gives a running broker the secrets and templates above."""
    broker.add_secret("api", API_SECRET, "https://api.test")
    broker.add_secret("forge", forge.token, forge.url)
    broker.apply(API, OTHER, PUSH)
    return broker


def need_node_module(name):
    """The node_modules that has this package. Without it the test is skipped, or fails in CI."""
    folder = (CACHE / "npm/node_modules").resolve()
    return folder if (folder / name).exists() else _missing(f"tests/setup installs {name}")


def converse(process, line="go"):
    """Sends a line to a running script, and returns the next one that it prints."""
    process.stdin.write(line + "\n")
    process.stdin.flush()
    return process.stdout.readline().strip()


def variables(text):
    """What `env` printed, as a dictionary."""
    return dict(line.split("=", 1) for line in text.splitlines())


def signal_keeper(broker, number=signal.SIGKILL):
    """Returns once that keeper has gone, and its gateways, which hold the tasks' sockets."""
    pid = broker.api("GET", "/v1/status").json["pid"]
    keeper, gateways = os.pidfd_open(pid), []
    for child in children(pid):
        with contextlib.suppress(ProcessLookupError):
            gateways.append(os.pidfd_open(child))
    signal.pidfd_send_signal(keeper, number)
    for process in keeper, *gateways:
        assert select.select([process], [], [], DEADLINE)[0]
        os.close(process)
