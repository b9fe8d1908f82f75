"""A real kube-apiserver with its etcd, at https://kube.test and at its loopback address."""

import contextlib
import json
from pathlib import Path

from .process import free_port, need, scratch
from .service import Service, call
from .vendor import pem, rsa_key

RBAC = "/apis/rbac.authorization.k8s.io/v1/namespaces/dev"
CORE = "/api/v1/namespaces/dev"
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "Metadata", "namespaces": ["dev"], "verbs": ["list"]}],
}


class Kubernetes(contextlib.ExitStack):
    """Use it in a `with` block. In the namespace dev, the service account `agent` may list config
    maps, and `master` has the least rights that mint for it."""

    host, master = "kube.test", "minter-test-token"

    def __init__(self, ca):
        super().__init__()
        self.port, self._ca, self._dir = free_port(), ca, scratch()
        # The client of the server's own version, whatever else is installed.
        self.kubectl = Path(need("kube-apiserver")).resolve().with_name("kubectl")
        self.audit_log = self._dir / "audit.log"

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self._start_server(self._start_etcd())
            self._populate()
            undo.pop_all()
        return self

    def _start_etcd(self):
        port, peer = free_port(), f"http://127.0.0.1:{free_port()}"
        url = f"http://127.0.0.1:{port}"
        argv = [need("etcd"), f"--data-dir={self._dir}/etcd", "--unsafe-no-fsync"]
        argv += [f"--listen-client-urls={url}", f"--advertise-client-urls={url}"]
        argv += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        argv += [f"--initial-cluster=default={peer}"]
        self.enter_context(Service(argv, lambda: call(port, None, "GET", "/health")))
        return url

    def _start_server(self, etcd):
        cert, key = self._ca.issue(self.host, "kube.example.com", "127.0.0.1")
        files = {
            "sa.key": pem(rsa_key()),
            "tokens.csv": f"admin-test-token,admin,1,system:masters\n{self.master},minter,2\n",
            "audit.json": json.dumps(AUDIT_POLICY),
        }
        for name, text in files.items():
            (self._dir / name).write_text(text)
        flags = {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.0.0.0/24",
            "tls-cert-file": cert,
            "tls-private-key-file": key,
            "authorization-mode": "RBAC",
            "token-auth-file": "tokens.csv",
            "service-account-issuer": f"https://{self.host}",
            "service-account-key-file": "sa.key",
            "service-account-signing-key-file": "sa.key",
            "audit-policy-file": "audit.json",
            "audit-log-path": self.audit_log,
        }
        argv = [need("kube-apiserver"), *(f"--{name}={value}" for name, value in flags.items())]
        self.enter_context(Service(argv, lambda: self.request("GET", "/readyz"), cwd=self._dir))

    def _populate(self):
        self._create("/api/v1/namespaces", "dev")
        self._create(f"{CORE}/serviceaccounts", "agent")
        self._create(f"{CORE}/configmaps", "settings")
        self._allow(
            "ServiceAccount", "agent", {"resources": ["configmaps"], "verbs": ["get", "list"]}
        )
        self._allow(
            "User",
            "minter",
            {"resources": ["secrets"], "verbs": ["create", "delete"]},
            {
                "resources": ["serviceaccounts/token"],
                "verbs": ["create"],
                "resourceNames": ["agent"],
            },
        )

    def _create(self, path, name, **members):
        reply = self.request("POST", path, {"metadata": {"name": name}, **members})
        assert reply.status == 201, reply

    def _allow(self, kind, name, *rules):
        self._create(f"{RBAC}/roles", name, rules=[{"apiGroups": [""], **rule} for rule in rules])
        subjects, role = [{"kind": kind, "name": name}], {"kind": "Role", "name": name}
        self._create(f"{RBAC}/rolebindings", name, subjects=subjects, roleRef=role)

    def request(self, method, path, json=None, token="admin-test-token"):
        return call(
            self.port, self._ca, method, path, json, None, {"Authorization": f"Bearer {token}"}
        )

    def secrets(self):
        return [
            item["metadata"]["name"]
            for item in self.request("GET", f"{CORE}/secrets").json["items"]
        ]
