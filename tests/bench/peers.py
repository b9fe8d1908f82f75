"""The servers that chit is measured beside, and the origin behind all the proxies."""

import contextlib
import os
import socket

from harness import UnixConnection, free_port, need, run, scratch, spawn, wait_for
from measure import Target

SECRET = "bench-0123456789abcdef0123456789abcdef"


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def _server(folder, port, *argv, env=None):
    with (folder / "output").open("w") as log:
        with spawn(*argv, env=env, stdout=log, stderr=log) as server:
            wait_for(lambda: _accepts(port) or server.poll() is not None, argv[0])
            assert server.poll() is None, (folder / "output").read_text()
            yield server


class Vault:
    """At its fastest for service tokens: one raft node, a unix listener, the root token."""

    def __init__(self, stack):
        self.program, folder, port = need("vault"), scratch(), free_port()
        self.socket, self.token = folder / "vault.sock", ""
        (folder / "raft").mkdir()
        (folder / "vault.hcl").write_text(
            f"""
            disable_mlock = true
            api_addr = "http://127.0.0.1:{port}"
            cluster_addr = "https://127.0.0.1:{(cluster := free_port())}"
            storage "raft" {{
              path = "{folder}/raft"
              performance_multiplier = 1
            }}
            listener "unix" {{ address = "{self.socket}" }}
            listener "tcp" {{
              address = "127.0.0.1:{port}"
              cluster_address = "127.0.0.1:{cluster}"
              tls_disable = true
            }}"""
        )
        # Libraries inside Vault would otherwise look for a cloud and a desktop.
        self.env = {
            "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
            "DBUS_SESSION_BUS_ADDRESS": "disabled:",
        }
        command = [self.program, "server", f"-config={folder}/vault.hcl"]
        self.pid = stack.enter_context(_server(folder, port, *command, env=self.env)).pid
        wait_for(self.socket.exists, "Vault's socket")
        keys = self._post("sys/init", {"secret_shares": 1, "secret_threshold": 1}).json
        self.token = keys["root_token"]
        self._post("sys/unseal", {"key": keys["keys"][0]})
        wait_for(lambda: self._call("GET", "sys/health").status == 200, "Vault to lead")
        audit = {"type": "file", "options": {"file_path": f"{folder}/audit.log"}}
        self._post("sys/audit/file", audit)
        self._post("sys/mounts/kv", {"type": "kv", "options": {"version": "1"}})
        self._post("kv/app", {"value": SECRET})
        self.env |= {"VAULT_ADDR": f"unix://{self.socket}", "VAULT_TOKEN": self.token}

    def _call(self, method, path, body=None):
        with UnixConnection(self.socket) as connection:
            return connection.call(
                method, f"/v1/{path}", body, headers={"X-Vault-Token": self.token}
            )

    def _post(self, path, body):
        reply = self._call("POST", path, body)
        assert reply.status in (200, 204), reply
        return reply

    def issuing(self):
        flags = "-u", self.socket, "-H", f"X-Vault-Token: {self.token}", "-d", '{"ttl":"1h"}'
        return Target("Vault", "http://localhost/v1/auth/token/create", {}, flags, (self.pid,))


def _nginx(stack, ca, location):
    """One nginx process that serves TLS; returns its port, its pid and its directory."""
    folder, port = scratch(), free_port()
    cert, key = ca.issue("api.test", "127.0.0.1")
    temporary = "".join(
        f"{kind}_temp_path {folder}/{kind};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    shared, served = location
    (folder / "nginx.conf").write_text(
        f"""
        daemon off; master_process off; pid {folder}/pid;
        events {{ worker_connections 4096; }}
        http {{
          {temporary} {shared}
          client_max_body_size 0; keepalive_requests 100000000;
          server {{
            listen 127.0.0.1:{port} ssl; ssl_protocols TLSv1.3;
            ssl_certificate {cert}; ssl_certificate_key {key};
            root {folder}; access_log {folder}/access.log;
            location / {{ {served} }}
          }}
        }}"""
    )
    command = [need("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]
    return port, stack.enter_context(_server(folder, port, *command)).pid, folder


class FileOrigin:
    """nginx, serving and storing the files in `dir` for those who bring the secret."""

    def __init__(self, stack, ca):
        rules = f"""access_log off; dav_methods PUT;
                    if ($http_authorization != "Bearer {SECRET}") {{ return 401; }}"""
        self.port, _, self.dir = _nginx(stack, ca, ("", rules))
        (self.dir / "small").write_text(os.urandom(512).hex())


def nginx_proxy(stack, ca, origin):
    """A reverse proxy that adds the secret, with keep-alive, an access log and no buffering."""
    upstream = f"upstream origin {{ server 127.0.0.1:{origin.port}; keepalive 64; "
    upstream += "keepalive_requests 100000000; }"
    rules = f"""proxy_pass https://origin; proxy_http_version 1.1;
                proxy_set_header Connection ""; proxy_set_header Authorization "Bearer {SECRET}";
                proxy_buffering off; proxy_request_buffering off; proxy_buffer_size 128k;
                proxy_buffers 4 128k; client_body_buffer_size 128k;
                proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_name api.test;
                proxy_ssl_server_name on; proxy_ssl_trusted_certificate {ca.path};"""
    port, pid, _ = _nginx(stack, ca, (upstream, rules))
    return Target("nginx", f"https://127.0.0.1:{port}", {"CURL_CA_BUNDLE": ca.path}, pids=(pid,))


def mitmproxy(stack, ca, origin):
    folder, port = scratch(), free_port()
    settings = f"confdir={folder}", f"ssl_verify_upstream_trusted_ca={ca.path}", "http2=false"
    command = [need("mitmdump"), "--quiet", "--listen-host", "127.0.0.1", "--listen-port", port]
    command += ["--modify-headers", f"/~q/Authorization/Bearer {SECRET}"]
    command += [word for setting in settings for word in ("--set", setting)]
    pid = stack.enter_context(_server(folder, port, *command)).pid
    env = {
        "https_proxy": f"http://127.0.0.1:{port}",
        "CURL_CA_BUNDLE": folder / "mitmproxy-ca-cert.pem",
    }
    return Target("mitmproxy", f"https://127.0.0.1:{origin.port}", env, pids=(pid,))


def random_file(path, size):
    with path.open("wb") as file:
        run("openssl", "rand", size, stdout=file)
