"""The `kubernetes` kind against a real kube-apiserver, with real kubectl."""

import json
import re
import time
from datetime import datetime

import pytest
from harness import ROOT, run, wait_for
from harness.kubernetes import CORE, Kubernetes

pytestmark = pytest.mark.release_only

DISCOVERY = [{"http": "GET", "path": path} for path in ("/api", "/apis", "/version")]
PROXY = {
    "name": "proxy",
    "secret": "kube",
    "origin": "https://kube.test",
    "params": {"account": {"match": "*", "default": "agent"}},
    "allow": [*DISCOVERY, {"http": "GET", "path": f"{CORE}/configmaps"}],
    "mint": {"namespace": "dev", "service_account": "${account}"},
}


@pytest.fixture(scope="module")
def cluster(ca):
    with Kubernetes(ca) as server:
        yield server


@pytest.fixture(scope="module")
def broker(cluster, make_shared_broker):
    broker = make_shared_broker({cluster.host: cluster, "kube.example.com:6443": cluster})
    own_network = f"https://127.0.0.1:{cluster.port}"
    broker.add_secret("kube", cluster.master, PROXY["origin"], own_network, kind="kubernetes")
    direct = {
        "name": "direct",
        "origin": own_network,
        "delivery": "direct",
        "unenforced": ["paths"],
    }
    broker.apply(PROXY, {**PROXY, **direct})
    return broker


def test_kubectl_by_proxy_in_a_sandbox(broker, cluster):
    kubectl = cluster.kubectl
    script = f"{kubectl} -n dev get configmaps -o name; ! {kubectl} -n dev get configmap settings"

    result = broker.run("proxy", script, f"--mount={kubectl}")

    assert "configmap/settings" in result.stdout and "Forbidden" in result.stderr
    [mint] = broker.records("credential.mint", template="proxy")
    broker.wait_records("credential.revoke", credential=mint["credential"])
    assert cluster.secrets() == []
    events = map(json.loads, cluster.audit_log.read_text().splitlines())
    ids = [
        e["user"].get("extra", {}).get("authentication.kubernetes.io/credential-id") for e in events
    ]
    assert [f"JTI={mint['upstream_id']}"] in ids


def test_kubectl_with_a_direct_token_from_the_exec_plugin(broker, cluster, ca):
    task = broker.task("direct")
    kubectl = f"{cluster.kubectl} --certificate-authority={ca.path} -n dev"

    result = task.exec("sh", "-ec", f"{kubectl} get configmaps -o name; ! {kubectl} get secrets")

    assert "configmap/settings" in result.stdout
    assert "system:serviceaccount:dev:agent" in result.stderr
    [mint] = task.records("credential.mint")
    assert cluster.secrets() == [mint["credential"]] and task.records("use") == []
    [usable] = task.end()["usable"]
    assert cluster.secrets() == []
    assert datetime.fromisoformat(usable["usable_until"]).timestamp() <= time.time() + 10


def test_a_short_lease_kills_a_token_of_ten_minutes(broker, cluster):
    task = broker.task("direct")
    long, short = task.lease(), task.lease(ttl="1s")

    broker.wait_records("credential.revoke", lease=short["id"])

    def status(lease):
        return cluster.request("GET", f"{CORE}/configmaps", token=lease["token"]).status

    wait_for(lambda: status(short) == 401, "the token to be refused")
    assert status(long) == 200
    task.end()


def test_a_failed_token_request_leaves_no_secret_behind(broker, cluster):
    reply = broker.task("proxy:account=default").get(f"https://kube.test{CORE}/configmaps")

    assert reply.status == 502 and 'User "minter" cannot create' in reply.json["message"]
    assert cluster.secrets() == []


def test_the_documented_set_up_has_enough_rights(broker, cluster, ca):
    page = (ROOT / "docs/providers.md").read_text().partition("## kubernetes")[2]
    script, template = (re.search(f"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("sh", "json"))
    admin = f"-s https://127.0.0.1:{cluster.port} --certificate-authority={ca.path}"
    admin += " --token=admin-test-token"
    script = f'kubectl() {{ {cluster.kubectl} {admin} "$@"; }}\n{script}'

    run("sh", "-ec", script, env=broker.env)

    broker.apply(json.loads(template))
    task = broker.task("pods")
    assert task.get("https://kube.example.com:6443/api").status == 200
    assert "error" not in task.end()["usable"][0]


def test_secret_test_names_the_user(broker):
    assert "as minter" in broker.chit("secret", "test", "kube").stdout
    broker.add_secret("wrong", "no-such-token", "https://kube.test", kind="kubernetes")
    assert "HTTP 401" in broker.chit("secret", "test", "wrong", check=1).stderr
