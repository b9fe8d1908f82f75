"""A third-party server as a child process, and a plain client for its API."""

import http.client
import json as jsonlib
import ssl

from .client import Reply
from .process import DEADLINE, scratch, spawn, wait_for


def call(port, ca, method, target, json=None, body=None, headers=None):
    """One request to a loopback port, without chit. With `ca` it is HTTPS."""
    if ca:
        context = ssl.create_default_context(cafile=ca.path)
        connection = http.client.HTTPSConnection(
            "127.0.0.1", port, context=context, timeout=DEADLINE
        )
    else:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=DEADLINE)
    if json is not None:
        body, headers = jsonlib.dumps(json), {"Content-Type": "application/json", **(headers or {})}
    try:
        connection.request(method, target, body, headers or {})
        return Reply(connection.getresponse())
    finally:
        connection.close()


class Service:
    """Use it in a `with` block. `probe` gives a Reply with status 200 once the server is ready."""

    def __init__(self, argv, probe, **options):
        self._argv, self._probe, self._options = argv, probe, options
        self._log = scratch() / "log"
        self._process = None

    def start(self):
        with self._log.open("a") as log:
            self._process = spawn(*self._argv, stdout=log, stderr=log, **self._options)
        wait_for(self._ready, self._argv[0])
        return self

    def _ready(self):
        assert self._process.poll() is None, self._log.read_text()[-3000:]
        try:
            return self._probe().status == 200
        except (OSError, http.client.HTTPException):
            return False

    def stop(self):
        if self._process:
            self._process.kill_group()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()
