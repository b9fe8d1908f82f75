"""`chit doctor` finds a damaged page, and the way that it names saves the rest."""

import contextlib
import json
import os
import random
import re
import signal
import sqlite3
from pathlib import Path

import pytest

from harness import contracts, wait_for

PAGE = 4096
SECRETS = {f"s{number:02}": f"value-{number:02}-" + "x" * 400 for number in range(20)}


def template(name):
    rule = {"http": "GET", "path": "/**"}
    return {"name": name, "secret": name, "origin": "https://api.test", "allow": [rule]}


class Sound:
    """A stopped broker's store, with several pages of secrets and of records."""

    def __init__(self, broker):
        self.broker = broker
        for name, value in SECRETS.items():
            broker.add_secret(name, value, "https://api.test")
        broker.apply(*map(template, SECRETS))
        broker.chit("key", "add", "--key-file", broker.dir / "second.key")
        self.task = broker.task("s00")
        with self.task.connect("api.test") as connection:
            assert all(connection.call("GET", "/").status == 200 for _ in range(60))
        self.public_key, self.backup = broker.dir / "audit.pub", broker.dir / "backup"
        self.public_key.write_text(broker.chit("audit", "key").stdout)
        broker.chit("stop")
        broker.chit("backup", self.backup)
        self.records = broker.records()
        self.bytes = broker.database.read_bytes()
        with contextlib.closing(sqlite3.connect(broker.database)) as db:
            self.pages = db.execute("SELECT name, pagetype, pageno FROM dbstat").fetchall()

    def page(self, name, kind="leaf", index=0):
        return [number for *what, number in self.pages if what == [name, kind]][index]

    def put(self, content):
        for path in self.broker.home.glob("chit.db*"):
            path.unlink()
        (self.broker.home / "broker.log").unlink(missing_ok=True)  # it has later checkpoints
        self.broker.database.write_bytes(content)

    def damage(self, *pages):
        content = bytearray(self.bytes)
        for page in pages:
            content[(page - 1) * PAGE : page * PAGE] = random.Random(page).randbytes(PAGE)
        self.put(content)


@pytest.fixture(scope="module")
def module_store(make_shared_broker):
    return Sound(make_shared_broker(start=False).on_demand())


@pytest.fixture
def store(module_store):
    yield module_store
    module_store.broker.chit("stop")
    module_store.put(module_store.bytes)


def finding(broker):
    findings = json.loads(broker.chit("doctor", "--json", check=False).stdout)
    return next(one for one in findings if one["check"] == "store")


def follow_the_doctor(store):
    """Runs the commands that it names, up to the first semicolon. Returns what the last printed."""
    broker, damaged = store.broker, store.broker.database.read_bytes()
    found = finding(broker)
    assert found["result"] == "failed", found
    stop, mend = re.findall(r"`chit ([^`]+)`", found["fix"].partition(";")[0])
    broker.chit(stop)
    done = broker.chit(*mend.replace("BACKUP", str(store.backup)).split(), "--json")
    summary = json.loads(done.stdout)
    assert Path(summary["replaced"]).read_bytes() == damaged
    assert finding(broker)["result"] == "ok"
    return summary, done.stderr


def check_the_rest(store, origin, summary):
    """All that is not named as lost is there, and works."""
    broker, lost = store.broker, [(one["kind"], one["name"]) for one in summary.get("lost", [])]
    secrets = {row["name"] for row in broker.json("secret", "list")}
    templates = {row["name"] for row in broker.json("template", "list")} & set(SECRETS)
    assert secrets == {name for name in SECRETS if ("secret", name) not in lost}
    assert templates == {name for name in SECRETS if ("template", name) not in lost}
    for name in sorted(secrets & templates)[-1:]:
        assert broker.task(name).get("https://api.test/").status == 200
        assert origin.requests[-1].headers["Authorization"] == f"Bearer {SECRETS[name]}"
    assert store.task.id not in [row["id"] for row in broker.json("task", "list")]
    pin = [] if ("key", "signing") in lost else ["--key", store.public_key]
    broker.chit("audit", "verify", *pin)
    contracts.check_records(broker.records())


def saved_records(summary):
    return [json.loads(line) for line in Path(summary["records_file"]).read_text().splitlines()]


def test_a_sound_store_passes(store):
    assert finding(store.broker)["result"] == "ok"


@pytest.mark.parametrize("name", ["audit_task", "sqlite_autoindex_vault_1", "leases"])
def test_nothing_is_lost_with_an_index_or_the_leases(store, origin, name):
    store.damage(store.page(name))
    summary, _ = follow_the_doctor(store)
    assert (summary["lost"], summary["records_file"]) == ([], None)
    check_the_rest(store, origin, summary)
    assert store.broker.records()[: len(store.records)] == store.records
    store.broker.chit("key", "rotate", "data")
    store.broker.chit("backup", store.broker.dir / "after", "--force")


@pytest.mark.parametrize("indexes", [[0], [-1], [3, 5]], ids=["first", "last", "two"])
def test_the_records_around_damaged_ones_are_saved(store, origin, indexes):
    pages = [store.page("audit", index=index) for index in indexes]
    on_them = b"".join(store.bytes[(page - 1) * PAGE : page * PAGE] for page in pages)
    store.damage(*pages)
    summary, said = follow_the_doctor(store)
    saved = saved_records(summary)
    missing = [record["seq"] for record in store.records if record not in saved]
    assert missing and all(b'{"v":1,"seq":%d,' % seq in on_them for seq in missing)
    assert summary["records"] == len(saved) == len(store.records) - len(missing)
    check_the_rest(store, origin, summary)
    assert store.broker.records()[0]["previous_broker"] == store.records[0]["broker"]
    command = re.search(r"with: chit (.*)", said)[1].split()
    assert store.task.id in store.broker.chit(*command).stdout
    if indexes != [-1]:
        refusal = store.broker.chit("audit", "verify", command[-1], check=1)
        assert "removed" in refusal.stdout + refusal.stderr


def test_a_changed_record_is_never_signed_anew(store, origin):
    store.put(store.bytes.replace(b'"status":200', b'"status":201', 1))
    summary, _ = follow_the_doctor(store)
    assert len(saved_records(summary)) == len(store.records)
    assert store.broker.records("result") == []
    check_the_rest(store, origin, summary)


@pytest.mark.parametrize("kind, index", [("leaf", 0), ("leaf", 2), ("leaf", -1), ("internal", 0)])
def test_what_a_page_of_the_vault_held_is_named(store, origin, kind, index):
    store.damage(store.page("vault", kind, index))
    summary, said = follow_the_doctor(store)
    assert summary["lost"] and not summary["lost_unnamed"] and summary["records_file"] is None
    assert all(one["name"] in said for one in summary["lost"])
    check_the_rest(store, origin, summary)
    for slot in re.findall(r"`chit key rotate slot (\d+)`", said):
        store.broker.chit("key", "rotate", "slot", slot, "--key-file", store.broker.dir / slot)
    store.broker.chit("key", "rotate", "data")


@pytest.mark.parametrize("name", ["facts", "slots", "sqlite_schema"])
def test_the_pages_that_all_else_depends_on(store, origin, name):
    store.damage(store.page(name))
    if name != "facts":
        assert "chit restore" in (said := store.broker.chit("salvage", check=1).stderr)
        assert "nothing in it can be decrypted" in said
    summary, _ = follow_the_doctor(store)
    assert ("lost" in summary) == (name == "facts")
    check_the_rest(store, origin, summary)


def test_a_file_that_was_cut_short(store, origin):
    store.put(store.bytes[: -2 * PAGE - 100])
    check_the_rest(store, origin, follow_the_doctor(store)[0])


def test_damage_is_found_beside_a_running_broker(store, origin):
    broker = store.broker
    store.damage(store.page("audit", index=2))
    broker.add_secret("late", "added-after-the-damage", "https://api.test")
    assert finding(broker)["result"] == "failed"
    assert "chit stop" in broker.chit("salvage", check=1).stderr
    os.kill(broker.json("status")["pid"], signal.SIGKILL)  # which leaves that secret in the WAL
    wait_for(lambda: not broker.listening())
    follow_the_doctor(store)
    assert "late" in broker.chit("secret", "list").stdout


def test_a_wrong_key_changes_nothing(store, tmp_path):
    store.damage(store.page("audit"))
    before = store.broker.database.read_bytes()
    (tmp_path / "key").write_text("0" * 64)
    said = store.broker.chit("salvage", "--key-file", tmp_path / "key", check=1).stderr
    assert "wrong key file" in said and store.broker.database.read_bytes() == before
    assert not list(store.broker.home.glob("chit.db.d*"))


@pytest.mark.long
def test_every_page_in_turn(store, origin):
    for page in range(1, len(store.bytes) // PAGE + 1):
        store.broker.chit("stop")
        store.damage(page)
        if page in [number for *_, number in store.pages] or finding(store.broker)["fix"]:
            check_the_rest(store, origin, follow_the_doctor(store)[0])
