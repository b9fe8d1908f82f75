"""HTTP over unix sockets: the two APIs and a task's proxy."""

import http.client
import json as jsonlib
import os
import socket
import ssl

from .process import DEADLINE


def connect_unix(path):
    """A connected socket, however long the path is."""
    folder = os.open(os.path.dirname(path), os.O_PATH)
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.connect(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
    except OSError:
        sock.close()
        raise
    finally:
        os.close(folder)
    sock.settimeout(DEADLINE)
    return sock


class Reply:
    """status, headers, body, text, json, and `error`: the Chit-Error header."""

    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()
        self.error = self.headers.get("Chit-Error")

    @property
    def text(self):
        return self.body.decode(errors="replace")

    @property
    def json(self):
        return jsonlib.loads(self.body)

    def __repr__(self):
        return f"<Reply {self.status} {self.text[:600]!r}>"


class TunnelRefused(Exception):
    def __init__(self, reply):
        super().__init__(repr(reply))
        self.reply = reply


class UnixConnection(http.client.HTTPConnection):
    """A keep-alive connection to a socket; with `ca_file`, a TLS tunnel through it to `host`."""

    def __init__(self, path, host="localhost", port=None, ca_file=None):
        self.default_port = 443 if ca_file else 80
        super().__init__(host, port or self.default_port)
        self._path, self._ca_file = path, ca_file

    def connect(self):
        self.sock = connect_unix(self._path)
        if not self._ca_file:
            return
        target = f"{self.host}:{self.port}"
        self.sock.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
        with http.client.HTTPResponse(self.sock, method="CONNECT") as response:
            response.begin()
            if response.status != 200:
                raise TunnelRefused(Reply(response))
        context = ssl.create_default_context(cafile=self._ca_file)
        # As lenient as a client can be, so that a cut must show in the HTTP framing itself.
        context.options |= ssl.OP_IGNORE_UNEXPECTED_EOF
        self.sock = context.wrap_socket(self.sock, server_hostname=self.host)

    def call(self, method, target, json=None, body=None, headers=None):
        """One request and its whole Reply."""
        headers = dict(headers or {})
        if json is not None:
            body = jsonlib.dumps(json).encode()
            headers.setdefault("Content-Type", "application/json")
        try:
            self.request(method, target, body, headers)
        except BrokenPipeError:
            if self.sock is None:  # otherwise a refusal may have come before the body was sent
                raise
        return Reply(self.getresponse())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
