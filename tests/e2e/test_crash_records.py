"""After a crash the log says so, and closes what was open without inventing a number."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ROOT
from harness.disk import FailingDisk, SmallDisk, first_refusal, wait_until_ready
from harness.scopes import API, Stream, api_template, with_api
from harness.vault import sql

NUMBERS = {"status", "bytes_up", "bytes_down", "duration_ms", "at_least"}


@pytest.fixture
def broker(make_broker):
    gated = api_template("gated", "/gated", approval="grant")
    return with_api(make_broker(), api_template("api"), gated)


def open_use(origin, task):
    """Starts a transfer that does not end, and gives its record."""
    task.streams = [*getattr(task, "streams", []), Stream(origin, task)]
    return task.broker.records("use")[-1]


def assert_closed_once(broker, use, why="the broker crashed"):
    [result] = broker.records("result", use=use["seq"])
    assert result["error"] == why and not NUMBERS & set(result)
    assert all(result[key] == use[key] for key in ("task", "uid", "grant", "secret", "lease"))


def test_a_crash_is_recorded_and_closes_uses_and_approvals(broker, origin):
    task = broker.task("api", "gated")
    assert task.get(API).status == 200
    [finished] = broker.wait_records("result")
    use = open_use(origin, task)
    approval = task.api("POST", "/v1/leases", {"grant": "gated"}).json["approval"]
    broker.kill()
    last = broker.records()[-1]
    broker.start()

    [crash] = broker.records("broker.crash")
    assert (crash["last_seq"], crash["last_time"]) == (last["seq"], last["time"])
    assert crash["open_uses"] == 1 and broker.records("result", use=finished["use"]) == [finished]
    assert_closed_once(broker, use)
    assert task.records("approval.cancel", approval=approval)[0]["reason"] == "the broker crashed"
    failed = broker.chit("audit", "log", "--outcome", "failed").stdout
    assert "status unknown" in failed and "bytes up unknown" in failed and " 0 " not in failed
    assert "open uses 1" in broker.chit("audit", "log", "--event", "broker.crash").stdout

    broker.kill()
    broker.start().restart()
    assert [crash["open_uses"] for crash in broker.records("broker.crash")] == [1, 0]
    assert_closed_once(broker, use)
    assert len(task.records("approval.cancel")) == 1


def test_a_start_reads_only_the_end_of_a_long_log(broker, origin):
    task = broker.task("api", rate=100000)
    early = open_use(origin, task)

    def work(_):
        with task.connect() as connection:
            for _ in range(300):
                connection.call("POST", "/v1/leases", {"ttl": "10ms"})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    late = open_use(origin, task)
    broker.kill()
    # A start that read the early use again would not know it.
    [[saved]] = sql(broker.database, "SELECT record FROM audit WHERE seq = ?", early["seq"])
    change = "UPDATE audit SET record = ? WHERE seq = ?"
    sql(broker.database, change, "{}", early["seq"])
    broker.start()
    sql(broker.database, change, saved, early["seq"])

    assert_closed_once(broker, early)
    assert_closed_once(broker, late)


def test_a_use_is_closed_though_it_was_archived(broker, origin, tmp_path):
    task = broker.task("api")
    assert task.get(API).status == 200
    broker.wait_records("result")
    use = open_use(origin, task)
    broker.chit("audit", "archive", tmp_path / "old.jsonl")
    assert not broker.records("use") and not broker.records("broker.start")
    broker.kill()
    broker.start()

    assert len(broker.records("broker.crash")) == len(broker.records("result")) == 1
    assert_closed_once(broker, use)


def test_a_restore_closes_uses_and_is_no_crash(broker, origin, tmp_path):
    task = broker.task("api")
    use = open_use(origin, task)
    broker.chit("backup", tmp_path / "backup.db")
    broker.kill()
    broker.chit("restore", tmp_path / "backup.db", "--force", "--key-file", broker.key_file)
    broker.start().restart()

    assert not broker.records("broker.crash")
    assert_closed_once(broker, use, "the broker was restored from a backup")
    broker.kill()
    assert len(broker.start().records("broker.crash")) == 1


def test_starts_that_can_write_nothing_lose_nothing(broker, origin, tmp_path):
    task, disk = broker.task("api"), FailingDisk(tmp_path)
    use = open_use(origin, task)
    broker.kill()
    for _ in range(2):
        if broker.process:
            broker.kill()
        disk.fail_from(1)
        broker.start(*disk.wrapper)
        assert first_refusal(task).status == 503 and not broker.records("broker.crash")
    disk.mend()
    wait_until_ready(broker)

    assert len(broker.records("broker.crash")) == 1
    assert_closed_once(broker, use)


def test_a_crash_on_a_full_disk_is_recorded_after_an_archive(broker, origin, tmp_path):
    broker.stop()
    with contextlib.closing(SmallDisk(broker)) as disk:
        broker.start(*disk.enter)
        task = disk.task()
        with Stream(origin, task).connection:
            disk.chit("audit", "checkpoint")
            disk.fill()
            broker.kill()
        broker.start(*disk.enter)
        disk.fill()
        first_refusal(task)
        disk.chit("audit", "archive", tmp_path / "old.jsonl")
        broker.kill()
        broker.start(*disk.enter)
        lines = disk.chit("audit", "log", "--archived", "--event", "broker.crash,result").stdout
    assert lines.count("broker.crash") == 2 and lines.count("(the broker crashed)") == 1


def test_a_store_of_the_first_format_that_was_stopped_shows_no_crash(make_broker):
    fixture, broker = ROOT / "tests/fixtures/format-1", make_broker(init=False)
    broker.home.mkdir()
    shutil.copyfile(fixture / "chit.db", broker.database)
    shutil.copyfile(fixture / "test.key", broker.key_file)
    before = broker.records("result")
    broker.start()

    assert not broker.records("broker.crash") and broker.records("result") == before
    [settings] = broker.records("broker.settings")
    assert "changed" not in settings
