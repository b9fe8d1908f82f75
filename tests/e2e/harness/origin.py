"""A scriptable HTTPS server that records what it is sent."""

import http.server
import json
import socket
import sys
import threading
import urllib.parse

BLOCK = 256 * 1024
# Of a body that a handler streams, `Request.body` keeps this much.
KEPT_BYTES = 16 * 1024 * 1024


class Request:
    """One request as it arrived: method, target (raw), path, query, host, headers and body."""

    def __init__(self, handler):
        self.handler = handler  # rfile, wfile and connection, for replies that break the rules
        self.method = handler.command
        self.target = handler.requestline.split(" ")[1]
        self.path, _, self.raw_query = self.target.partition("?")
        self.query = dict(urllib.parse.parse_qsl(self.raw_query, keep_blank_values=True))
        self.headers = handler.headers
        self.host = self.headers.get("Host", "")
        self.body = b""
        self.size = 0
        self.complete = False

    def __repr__(self):
        return f"<{self.method} {self.host}{self.target}>"

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(urllib.parse.parse_qsl(self.body.decode()))

    def blocks(self):
        """Yields the body as it arrives, without its framing."""
        for block in self._unframed():
            self.size += len(block)
            if self.size <= KEPT_BYTES:
                self.body += block
            yield block
        self.complete = True

    def _unframed(self):
        source = self.handler.rfile
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            yield from self._exactly(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self._line().split(b";")[0], 16):
            yield from self._exactly(size)
            source.readline()
        while self._line().strip():
            pass

    def _line(self):
        line = self.handler.rfile.readline()
        if not line:
            raise ConnectionError("the body was cut short")
        return line

    def _exactly(self, left):
        while left:
            block = self.handler.rfile.read(min(left, BLOCK))
            if not block:
                raise ConnectionError("the body was cut short")
            left -= len(block)
            yield block


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.server.origin.connections += 1
        if self.server.tls:
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def finish(self):
        super().finish()
        self.request.close()

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def log_message(self, *_):
        pass

    def _serve(self):
        reply = self.server.origin.serve(Request(self))
        if reply is None:
            self.close_connection = True
        else:
            self._send(*reply)

    def _send(self, status, headers, body):
        headers = list(headers.items() if isinstance(headers, dict) else headers)
        named = {name.lower() for name, _ in headers}
        if isinstance(body, (dict, list)):
            body = json.dumps(body)
            if "content-type" not in named:
                headers.append(("Content-Type", "application/json"))
        if isinstance(body, str):
            body = body.encode()
        whole, bodiless = isinstance(body, bytes), status in (204, 304)
        chunked = not whole and "content-length" not in named
        if chunked:
            headers.append(("Transfer-Encoding", "chunked"))
        elif "content-length" not in named and not bodiless:
            headers.append(("Content-Length", len(body)))
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD" or bodiless:
            return
        for block in filter(None, [body] if whole else body):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(block), block) if chunked else block)
        if chunked:
            self.wfile.write(b"0\r\n\r\n")


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

    def server_bind(self):
        self.socket.bind(self.server_address)  # the inherited one looks the host's name up

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):  # clients may hang up at any time
            super().handle_error(request, client_address)


class Origin:
    """Serves any host name on `port`; without `ca`, in plain HTTP.

    `requests` lists what arrived. A path with no route answers 200 "ok"."""

    def __init__(self, ca=None):
        self.requests = []
        self.connections = 0
        self._routes = {}
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.origin, self._server.tls = self, ca and ca.server_context()
        self.port = self._server.socket.getsockname()[1]
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def route(self, path, reply, method=None, stream=False):
        """Answers `path`, or with a final "*" all that begins so. The latest route wins.

        `reply` is (status, headers, body) or a function from a Request to that. A body is bytes,
        text, JSON data or an iterator of bytes. A function that returns None has written its own
        reply, and the connection closes. With `stream`, it reads `request.blocks()` itself."""
        self._routes.pop((method, path), None)
        self._routes[method, path] = reply, stream

    def _find(self, request):
        for (method, path), route in reversed(list(self._routes.items())):
            matches = (
                request.path.startswith(path[:-1]) if path[-1] == "*" else request.path == path
            )
            if matches and method in (None, request.method):
                return route
        return (200, {}, "ok"), False

    def serve(self, request):
        self.requests.append(request)
        reply, stream = self._find(request)
        if not stream:
            request.body = b"".join(request.blocks())
        return reply(request) if callable(reply) else reply

    def forget(self):
        self.requests.clear()
        self.connections = 0

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
