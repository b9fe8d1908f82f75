"""What is newest, and what lies in a period, when the wall clock was set back."""

import json
import time

import pytest
from test_audit import render, section
from test_audit_fleet import central, postgres  # noqa: F401

from harness import chain
from harness.process import BUILD
from harness.scopes import API, api_template, with_api

pytestmark = pytest.mark.release_only


def lines(broker, *args):
    return list(map(json.loads, broker.chit("audit", *args, "--json").stdout.splitlines()))


@pytest.fixture
def broker(make_broker, tmp_path):
    """Its clock goes back a day at set_back()."""
    broker, flag = make_broker(start=False), tmp_path / "set-back"
    broker.wrapper = "env", f"LD_PRELOAD={BUILD}/tests/clock_preload.so", f"CLOCK_BACK={flag}"
    broker.set_back = flag.touch
    return with_api(broker.start(*broker.wrapper), api_template("all"))


def test_the_newest_task_is_last_everywhere(broker, tmp_path):
    older = broker.task("all", name="older")
    broker.set_back()
    newer = broker.task("all", name="newer")

    assert {record["task"] for record in lines(broker, "log", "--last")} == {newer.id}
    assert broker.api("GET", "/v1/audit/head").json["last_task"] == newer.id
    broker.chit("audit", "report", "-o", tmp_path / "report.html")
    shown = section(render(tmp_path / "report.html"), "tasks")
    assert shown.index("older") < shown.index("newer")

    broker.chit("audit", "archive", tmp_path / "old.jsonl")
    broker.stop()
    newest = broker.start(*broker.wrapper).task("all")
    broker.stop()
    listed = broker.start(*broker.wrapper).json("task", "list")
    assert [task["id"] for task in listed] == [older.id, newer.id, newest.id]


def test_the_last_task_of_a_log_whose_ids_follow_the_clock(make_broker):
    broker, made = make_broker(start=False), chain.Chain()
    made.tasks = 100
    made.task()
    made.tasks = 0
    newest = made.task()
    made.add("task.create", task="t-00000000000002", parent=newest)
    chain.load(broker.database, made.lines)
    broker.verify_at_close = False
    assert lines(broker, "log", "--last")[0]["task"] == newest


def test_a_period_takes_whatever_has_a_record_in_it(broker):
    task = broker.task("all")
    lease = task.lease()
    broker.set_back()
    assert task.get(API, token=lease["token"]).status == 200
    task.end()

    for period, uses in [(["--since", "1h"], 0), (["--until", "1h"], 1)]:
        assert [row["lease"] for row in lines(broker, "history", *period)] == [lease["id"]]
        assert [row["task"] for row in lines(broker, "history", "--grants", *period)] == [task.id]
        [shown] = broker.json("audit", "report", *period)["tasks"]
        assert (shown["task"], shown["uses"]) == (task.id, uses)
    assert not lines(broker, "history", "--until", "2d")
    assert not broker.json("audit", "report", "--until", "2d")["tasks"]


def test_an_archive_takes_no_record_that_is_newer_than_its_limit(broker, tmp_path):
    broker.chit("audit", "checkpoint")
    broker.set_back()
    broker.task("all").end()
    said = broker.chit("audit", "archive", "--before", "1h", tmp_path / "old.jsonl", check=1).stderr
    assert "nothing to archive" in said


def test_the_fleets_log_keeps_each_brokers_order(broker, make_broker, postgres):  # noqa: F811
    _, url = postgres.database()
    other = with_api(make_broker(), api_template("all"))
    tasks = [other.task("all").id]
    time.sleep(0.002)
    tasks.append(broker.task("all").id)
    broker.set_back()
    tasks.append(broker.task("all").id)
    for host in (broker, other):
        host.chit("audit", "ship", "--to", url)

    own = broker.json("audit", "key")["broker"]
    seqs = [record["seq"] for record in central(url, "log") if record["broker"] == own]
    assert seqs == sorted(seqs)
    assert [record["task"] for record in central(url, "log", "--event", "task.create")] == tasks
    assert {record["task"] for record in central(url, "log", "--last")} == {tasks[-1]}
