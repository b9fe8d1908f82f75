"""The quickstart's git server: `git http-backend` behind TLS and a token, on loopback.

Usage: forge.py DIRECTORY, which holds cert.pem, key.pem, token and repos/. Prints its port."""

import base64
import http.server
import os
import ssl
import subprocess
import sys
from pathlib import Path

HOME = Path(sys.argv[1])


class Handler(http.server.BaseHTTPRequestHandler):
    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def password(self):
        credentials = self.headers.get("Authorization", "").removeprefix("Basic ")
        return base64.b64decode(credentials).decode().partition(":")[2]

    def do_GET(self):
        body = self.read_body()
        if self.password() != (HOME / "token").read_text().strip():
            return self.send_error(401)
        path, _, query = self.path.partition("?")
        cgi = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": HOME / "repos",
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        output = subprocess.run(["git", "http-backend"], env=cgi, input=body, capture_output=True)
        head, _, content = output.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.send_response(int(headers.pop("Status", "200")[:3]))
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(HOME / "cert.pem", HOME / "key.pem")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
