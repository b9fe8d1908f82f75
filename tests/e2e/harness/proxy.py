"""For tests of the gateway: a task that may use api.test, real clients, and raw bytes."""

import contextlib
import ctypes
import functools
import http.client
import re
import socket
import threading
import time
from pathlib import Path

from .client import Reply, connect_unix
from .process import wait_for

SECRET = "sk-master-0123456789abcdef0123456789"
STARS = "*" * len(SECRET)
METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]


def template(name, *rules, **keys):
    """A template for https://api.test, by default with every method and path."""
    rules = rules or [{"http": METHODS, "path": "/**"}]
    fields = {"secret": "api", "origin": "https://api.test", "allow": list(rules), **keys}
    return {"name": name, **{key: value for key, value in fields.items() if value is not None}}


def prepare(broker, *templates):
    """Adds the secret "api" and the template "api", with any others."""
    broker.add_secret("api", SECRET, "https://api.test", "http://plain.test")
    broker.apply(template("api"), *templates)
    return broker


@functools.cache
def http_library():
    """libmicrohttpd's version. From 1.0 on it refuses much that 0.9 leaves to the gate."""
    library = ctypes.CDLL("libmicrohttpd.so.12")
    library.MHD_get_version.restype = ctypes.c_char_p
    return tuple(map(int, re.findall(rb"\d+", library.MHD_get_version())))


def gateway_of(broker, task):
    """Starts the task's gateway, and returns its process id."""
    before = set(broker.gateways())
    task.api("GET", "/v1/grants")
    (pid,) = set(broker.gateways()) - before
    return pid


def process_status(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))


def peak_mib(pid):
    return int(process_status(pid, "VmHWM")) / 1024


def keep_connection(task, origin):
    """Shows the gateway that an idle connection stays open, so that on a busy machine too it uses
    that one for writes."""
    task.get("https://api.test/x")
    time.sleep(2)
    task.get("https://api.test/x")
    origin.requests.clear()
    return task


def tunnel(task, host="api.test"):
    """A TLS socket that is ready for a request."""
    connection = task.connect(host)
    connection.connect()
    return connection.sock


def read_reply(sock, method="GET"):
    with http.client.HTTPResponse(sock, method=method) as response:
        response.begin()
        return Reply(response)


def raw(task, data, host="api.test"):
    """Sends bytes, through a tunnel unless `host` is None, and returns the first Reply."""
    with tunnel(task, host) if host else connect_unix(task.socket) as sock:
        with contextlib.suppress(OSError):  # a refusal may close it first
            sock.sendall(data)
        return read_reply(sock)


def is_closed(sock):
    """Reads to the end; only a peer that keeps the connection open makes this time out."""
    with contextlib.suppress(ConnectionError):
        while sock.recv(65536):
            pass
    return True


def wait_until_still(count):
    """Waits until `count()` is above zero and has stopped growing, and returns it."""
    seen = []

    def still():
        seen.append(count())
        return len(seen) > 14 and seen[-1] == seen[-4] > 0

    wait_for(still, "the transfer to stall")
    return seen[-1]


def splice(one, other):
    """Copies both ways between two sockets until both directions have ended."""

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    back = threading.Thread(target=copy, args=(other, one), daemon=True)
    back.start()
    copy(one, other)
    back.join()
