"""s3 rules hold for every spelling of a key that a real MinIO cleans."""

import base64
import hashlib
import json
from urllib.parse import quote

import pytest

from harness.approver import refused_approval
from harness.aws import Minio

S3 = "https://s3.test"
ALL = {"s3": ["read", "list", "write", "delete"], "bucket": "data"}
BASE = {"secret": "minio", "origin": S3}
CLOSED = [{**ALL, "prefix": "prod/"}, {**ALL, "s3": ["read", "delete"], "prefix": "a/b/"}]
JOB = {**BASE, "name": "job", "allow": [{**ALL, "prefix": "job/"}]}
FENCED = {**BASE, "name": "fenced", "allow": [ALL], "deny": CLOSED}
ASKING = {**BASE, "name": "asking", "allow": [ALL, {**ALL, "prefix": "prod/", "approval": "use"}]}
KEPT = ["data/prod/a", "data/prod/", "data/a/b/c", "data/job", "other/prod/a"]


@pytest.fixture(scope="module")
def server(ca):
    with Minio(ca) as minio:
        yield minio


@pytest.fixture
def minio(server):
    """No test may change these objects."""
    bodies = {path: b"" if path.endswith("/") else b"kept" for path in KEPT}
    for path, body in bodies.items():
        server.put(path, body)
    yield server
    assert {path: server.get(path) for path in KEPT} == bodies


@pytest.fixture(scope="module")
def broker(make_shared_broker, server):
    broker = make_shared_broker(hosts=dict.fromkeys(Minio.HOSTS, server))
    broker.add_secret("minio", json.dumps(server.key), S3, kind="aws")
    broker.apply(JOB, FENCED, ASKING)
    return broker


def batch(*keys):
    """The body and the headers of DeleteObjects."""
    objects = "".join(f"<Object><Key>{key}</Key></Object>" for key in keys)
    body = f"<Delete>{objects}</Delete>".encode()
    return body, {"Content-MD5": base64.b64encode(hashlib.md5(body).digest()).decode()}


def delete_batch(task, *keys):
    body, headers = batch(*keys)
    return task.request("POST", f"{S3}/data?delete", body=body, headers=headers)


def copy(task, source):
    return task.request("PUT", f"{S3}/data/job/copy", headers={"X-Amz-Copy-Source": source})


@pytest.mark.parametrize(
    "key",
    ["job/../prod/a", "job/../../other/prod/a", "job/&#46;&#x2E;/prod/a", "job/.", "job/..\\prod"],
)
def test_a_dot_segment_does_not_leave_the_prefix(broker, minio, key):
    reply = delete_batch(broker.task("job"), "job/mine", key)
    assert reply.error == "out_of_scope" and "dot segment" in reply.text


def test_a_dot_segment_is_refused_wherever_a_key_stands(broker, minio):
    task = broker.task("job")
    for reply in [
        task.get(f"{S3}/data/job/../prod/a"),
        task.get(f"{S3}/data/job%2F%2e%2e%2Fprod/a"),
        task.get(f"{S3}/data?list-type=2&prefix=job%2F..%2F"),
        copy(task, "data/job/../prod/a"),
    ]:
        assert reply.error == "out_of_scope" and "dot segment" in reply.text


@pytest.mark.parametrize("key", ["/prod/a", "//prod/a", "./prod/a", "prod__XLDIR__"])
def test_a_deny_rule_holds_for_the_cleaned_key(broker, minio, key):
    task = broker.task("fenced")
    replies = [delete_batch(task, key), copy(task, f"data/{key}")]
    replies.append(task.get(f"{S3}/data?list-type=2&prefix={quote(key, safe='')}"))
    for url in [f"{S3}/data/{key}", f"https://data.s3.test/{key}"]:
        replies += [task.request(method, url) for method in ["GET", "PUT", "DELETE"]]
    assert [reply.error for reply in replies] == ["out_of_scope"] * 9


def test_an_empty_segment_does_not_hide_a_denied_prefix(broker, minio):
    assert "refused by deny[1]" in delete_batch(broker.task("fenced"), "a//b/c").text


@pytest.mark.parametrize(
    "template, keys",
    [(JOB, ["job/../prod/a", "job/."]), (FENCED, ["./prod/a", "a/./b/c", "a//b/c", "/prod/a"])],
)
def test_the_session_policy_holds_a_direct_credential_too(broker, minio, template, keys):
    broker.apply({**template, "name": "direct", "delivery": "direct"})
    key = json.loads(broker.task("direct").shim("aws-credentials").stdout)
    minio.put("data/job/mine", b"x")
    body, headers = batch(*keys, "job/mine")
    reply = minio.call("POST", "/data?delete=", body, key, headers)
    assert reply.text.count("AccessDenied") == len(keys) and minio.get("data/job/mine") is None


def test_an_aws_rule_does_not_leave_its_resources(broker, minio):
    rule = {"aws": "s3", "actions": ["DeleteObject"], "resources": ["arn:aws:s3:::data/job/*"]}
    broker.apply({**BASE, "name": "iam", "allow": [rule]})
    reply = delete_batch(broker.task("iam"), "job/../prod/a", "job/mine")
    assert reply.text.count("AccessDenied") == 1 and "<Deleted><Key>job/mine" in reply.text


def test_an_approval_holds_for_the_cleaned_key(broker, minio):
    task = broker.task("asking")
    refused_approval(broker, lambda: task.request("PUT", f"{S3}/data//prod/a", body=b"new"))
    refused_approval(broker, lambda: delete_batch(task, "job/mine", "//prod/a"))
    refused_approval(broker, lambda: delete_batch(task, "prod__XLDIR__"))
    refused_approval(broker, lambda: copy(task, "/data//prod/a"))


def test_other_dots_and_slashes_pass(broker, minio):
    task = broker.task("fenced")
    for key in ["new/.env", "new/.../a..b", "new/folder/", "/new/led", "production/a", "new\\a"]:
        url = f"{S3}/data/{quote(key)}"
        assert task.request("PUT", url).status == task.get(url).status == 200, key
        assert delete_batch(task, key).status == 200 and task.get(url).status == 404, key
