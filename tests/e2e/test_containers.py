"""The files in deploy/containers, as far as they can be checked without a container engine."""

import json
import re

import pytest
import yaml
from harness import ROOT, need, run
from harness.kubernetes import Kubernetes

pytestmark = pytest.mark.release_only
FOLDER = ROOT / "deploy/containers"
TASK = "t-0123456789abcd"


def compose_services(**env):
    command = need("docker-compose"), "--profile", "agent", "config", "--format", "json"
    return json.loads(run(*command, cwd=FOLDER, env=env).stdout)["services"]


def image_variable(name):
    return re.search(rf"\b{name}=(\S+)", (FOLDER / "Containerfile").read_text())[1]


def test_compose_gives_the_agent_one_directory_and_no_network():
    services = compose_services(CHIT_TASK=TASK)
    agent, broker = services["agent"], services["broker"]
    (mount,) = agent["volumes"]
    assert (mount["target"], mount["read_only"]) == ("/run/chit", True)
    assert mount["volume"]["subpath"] == f"tasks/{TASK}"
    assert agent["network_mode"] == "none" and "secrets" not in agent
    sources = {volume["target"]: volume["source"] for volume in broker["volumes"]}
    assert sources[image_variable("CHIT_RUNTIME_DIR")] == mount["source"]
    assert sources[image_variable("CHIT_HOME")] != mount["source"]
    assert (ROOT / broker["build"]["dockerfile"]).is_file()


def test_compose_without_a_task_does_not_mount_every_task():
    (mount,) = compose_services(CHIT_TASK="")["agent"]["volumes"]
    assert mount["volume"]["subpath"].rstrip("/") != "tasks"


def test_an_api_server_admits_the_manifest(ca):
    text = (FOLDER / "kubernetes.yaml").read_text().replace("t-task-id", TASK)
    admitted = {}
    with Kubernetes(ca) as cluster:
        for document in yaml.safe_load_all(text):
            version, kind = document["apiVersion"], document["kind"]
            path = f"/apis/{version}/namespaces/chit" if "/" in version else f"/api/{version}"
            plural = re.sub("y$", "ie", kind.lower()) + "s"
            reply = cluster.request("POST", f"{path}/{plural}?fieldValidation=Strict", document)
            assert reply.status == 201 and "Warning" not in reply.headers, reply
            admitted[kind] = reply.json["spec"]
    pod, policy = admitted["Job"]["template"], admitted["NetworkPolicy"]
    directory = f"{image_variable('CHIT_RUNTIME_DIR')}/tasks/{TASK}"
    assert [volume for volume in pod["spec"]["volumes"] if "emptyDir" not in volume] == [
        {"name": "task", "hostPath": {"path": directory, "type": "Directory"}}
    ]
    assert pod["spec"]["automountServiceAccountToken"] is False
    assert policy["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert "Egress" in policy["policyTypes"] and "egress" not in policy
