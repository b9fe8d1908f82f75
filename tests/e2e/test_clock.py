"""Lifetimes under a wall clock that is set back."""

import time
from datetime import datetime

import pytest

from harness import wait_for
from harness.process import BUILD
from harness.scopes import API, api_template, with_api

HOUR = 3600


@pytest.mark.release_only
@pytest.mark.parametrize("restart", [False, True], ids=["running", "stopped"])
def test_setting_the_clock_back_extends_no_lease_and_no_task(broker, origin, tmp_path, restart):
    set_back = tmp_path / "set-back"
    wrapper = "env", f"LD_PRELOAD={BUILD}/tests/clock_preload.so", f"CLOCK_BACK={set_back}"
    with_api(broker, api_template("all")).stop()
    broker.start(*wrapper)
    task, brief = broker.task("all"), broker.task("all", ttl="2s")
    lease, lasting = task.lease(ttl="2s"), task.lease(ttl="5m")

    if restart:
        broker.stop()
    set_back.touch()
    if restart:
        broker.start(*wrapper)

    wait_for(lambda: task.get(API, token=lease["token"]).status == 401, "the lease to expire")
    broker.wait_records("task.end", task=brief.id)
    assert task.get(API, token=lasting["token"]).status == 200
    recorded = datetime.fromisoformat(task.records("use")[-1]["time"]).timestamp()
    assert recorded < time.time() - HOUR
