"""The keeper uses nothing after it has freed it."""

import json

from harness.proxy import prepare, template

S3 = "https://s3.test"
KEY = {"AccessKeyId": "AKIAIOSFODNN7EXAMPLE", "SecretAccessKey": "never-sent-anywhere"}


def reading(name, **keys):
    return template(name, {"s3": ["read"], "bucket": "data"}, secret="aws", origin=S3, **keys)


def test_a_refusal_does_not_name_a_grant_that_was_only_asked_for(broker):
    broker.add_secret("aws", json.dumps(KEY), S3, kind="aws")
    private = {"s3": ["read"], "bucket": "data", "prefix": "private/"}
    prepare(broker, reading("denies", deny=[private]), reading("direct", delivery="direct"))
    task = broker.task("denies", ask=["direct"])

    refusal = task.api("POST", "/v1/leases", {"grant": "direct"})
    assert refusal.status == 403 and "would get round deny[0] of denies" in refusal.json["detail"]
    (record,) = task.records("deny")
    assert record["code"] == "out_of_scope" and "grant" not in record
    assert task.records("approval.request") == []
