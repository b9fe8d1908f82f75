"""`chit key`, `chit backup` and `chit restore`, with the broker running."""

import contextlib
import json
import os
import shutil
import sqlite3

import pytest

from harness import NOBODY, need_root, wait_for
from harness.terminal import Terminal
from harness.vault import MASTER, TEMPLATE, assert_serves, files_with, sql, stock


def slot_ids(broker):
    return [slot["id"] for slot in broker.json("key", "list")]


def ciphertext(broker, where):
    """The ends of the vault rows that match, and so of any copy of them."""
    rows = sql(broker.database, f"SELECT sealed FROM vault WHERE {where}")
    pieces = [piece for (sealed,) in rows for piece in (sealed[:24], sealed[-24:])]
    assert files_with(broker.home, *pieces)
    return pieces


def test_slots_are_added_and_removed(broker):
    spare = broker.dir / "spare"
    assert "last key slot" in broker.chit("key", "remove", "1", check=1).stderr
    assert broker.json("key", "add", "--key-file", spare, "--name", "spare")["id"] == 2
    listed = [(s["kind"], s["name"], s["in_use"]) for s in broker.json("key", "list")]
    assert listed == [("key_file", None, True), ("key_file", "spare", False)]

    unused = broker.dir / "unused"
    for name, words in ("spare", "already exists"), ("12", "would read as the id"):
        said = broker.chit("key", "add", "--key-file", unused, "--name", name, check=1).stderr
        assert words in said and not unused.exists()
    assert "no key slot 9" in broker.chit("key", "remove", "9", check=1).stderr

    assert "no longer" in broker.chit("key", "remove", "1").stderr
    assert json.loads((broker.home / "config.json").read_text()) == {}
    broker.stop()
    assert slot_ids(broker) == [2] and not broker.listening()
    assert "wrong key file" in broker.chit("serve", "--key-file", broker.key_file, check=1).stderr
    broker.key_file = spare
    broker.start()
    assert [r["slot"] for r in broker.records("broker.slot_add", uid=os.getuid())] == [2]
    assert [r["slot"] for r in broker.records("broker.slot_remove")] == [1]


def test_slot_rotates_to_a_typed_passphrase_and_back(broker):
    stock(broker)
    with Terminal(broker, "key", "rotate", "slot") as terminal:
        terminal.answer("New passphrase: ", "typed words\r")
        terminal.answer("again: ", "typed words\r")
        assert terminal.finish() == 0, terminal.shown
    broker.stop()
    assert (
        "no slot for a key file"
        in broker.chit("serve", "--key-file", broker.key_file, check=1).stderr
    )

    with Terminal(broker, "key", "add", "--key-file", broker.key_file, "--remember") as terminal:
        terminal.answer("Passphrase", "typed words\r")
        assert terminal.finish() == 0, terminal.shown
    broker.chit("key", "rotate", "slot", "3", "--key-file", broker.dir / "next")
    broker.chit("stop")
    assert [secret["name"] for secret in broker.json("secret", "list")] == ["api"]
    assert [(s["id"], s["in_use"]) for s in broker.json("key", "list")] == [(2, False), (4, True)]


def test_new_data_key_disturbs_no_task(broker, origin):
    task = stock(broker).task("api")
    token = task.lease()["token"]
    old = ciphertext(broker, "kind != 'counters'")
    broker.chit("key", "rotate", "data")
    assert files_with(broker.home, *old) == []
    assert_serves(task, origin, token)
    broker.kill()
    broker.start()
    assert_serves(task, origin, token)
    assert len(broker.records("broker.data_key")) == 1


def test_old_signing_key_vouches_for_the_new(broker):
    old = broker.chit("audit", "key").stdout.strip()
    new = broker.json("key", "rotate", "signing")
    stock(broker).restart()
    assert broker.chit("audit", "key").stdout.strip() == new["public_key"] != old
    export = broker.dir / "export"
    export.write_text(broker.chit("audit", "export").stdout)
    broker.chit("audit", "verify", export, "--key", old)
    signers = [record["key_id"] for record in broker.records("checkpoint")]
    assert signers[0] != signers[-1] == new["key_id"]


def test_rotated_or_removed_secret_leaves_no_ciphertext(broker):
    stock(broker)
    for command in "rotate", "remove":
        old = ciphertext(broker, "kind = 'secret'")
        broker.chit("secret", command, "api", input="the-next-value-0123")
        assert files_with(broker.home, *old) == []


def test_ciphertext_that_a_reader_holds_goes_after_it(broker):
    old = ciphertext(stock(broker), "1")
    with contextlib.closing(sqlite3.connect(broker.database)) as reader:
        reader.executescript("BEGIN; SELECT * FROM audit")
        assert "old ciphertext stays" in broker.chit("key", "rotate").stderr
    wait_for(lambda: not files_with(broker.home, *old), "the old ciphertext to go")


@pytest.mark.parametrize(
    "target, body, words",
    [
        ("/v1/keys", {"kind": "pin", "value": "eA=="}, "kind"),
        ("/v1/keys", {"kind": "passphrase", "value": "*"}, "base64"),
        ("/v1/keys", {"kind": "passphrase", "value": ""}, "empty"),
        ("/v1/keys", {"kind": "key_file", "value": "eA=="}, "at least 32"),
        ("/v1/keys", {"kind": "passphrase", "value": "eA==", "replaces": 1}, "replaces"),
        ("/v1/keys", {"kind": "passphrase", "value": "eA==", "replace": "1"}, "unknown key"),
        ("/v1/keys/rotate", {}, "key"),
    ],
)
def test_bad_request_changes_no_key(shared_broker, target, body, words):
    reply = shared_broker.api("POST", target, body)
    assert reply.status == 400 and words in reply.json["detail"], reply
    assert slot_ids(shared_broker) == [1]


def test_routes_answer_as_the_openapi_file_says(broker):
    slot = {"kind": "key_file", "value": "a2V5" * 11, "name": "spare"}
    assert broker.api("POST", "/v1/keys", slot).status == 201
    assert broker.api("POST", "/v1/keys/rotate", {"key": "signing"}).json["key"] == "signing"
    assert broker.api("DELETE", "/v1/keys/spare").json["id"] == 2
    assert [slot["id"] for slot in broker.api("GET", "/v1/keys").json] == [1]
    assert broker.api("POST", "/v1/backup").json["event"] == "checkpoint"


def test_auditor_cannot_change_keys(make_broker):
    need_root()
    broker = make_broker(config={"roles": {"auditor": {"users": [NOBODY]}}})
    for command in ["list"], ["rotate", "data"], ["remove", "1"]:
        assert "admin" in broker.chit("key", *command, uid=NOBODY, check=1).stderr


@pytest.fixture(scope="module")
def backed_up(make_shared_broker):
    """A running broker with a live lease, and a backup of it."""
    broker = stock(make_shared_broker())
    broker.task("api").lease()
    broker.chit("backup", broker.dir / "backup")
    return broker, broker.dir / "backup"


def test_backup_restores_on_another_host(backed_up, make_broker, origin):
    old, backup = backed_up
    assert backup.stat().st_mode & 0o777 == 0o600
    assert [path.name for path in old.dir.glob("backup*")] == ["backup"]
    new = make_broker(init=False)
    shutil.copy(old.key_file, new.key_file)
    before = backup.read_bytes()
    restored = new.json("restore", backup, "--key-file", new.key_file)
    assert backup.read_bytes() == before
    assert restored["previous_broker"] == old.json("status")["broker"] != restored["broker"]

    new.start()
    assert new.json("status")["broker"] == restored["broker"]
    assert new.json("task", "list") == new.json("lease", "list") == []
    assert_serves(new.task("api"), origin)
    assert new.records("issue")[0] == old.records("issue")[0] and new.records("broker.backup")
    assert new.records("broker.restore", previous_broker=restored["previous_broker"])
    new.chit("audit", "verify", "--key", old.chit("audit", "key").stdout.strip())


def test_restored_broker_revokes_what_was_live(broker, origin):
    token = {"access_token": "minted-0123456789", "token_type": "Bearer", "expires_in": 3600}
    origin.route("/token", (200, {}, token))
    urls = {"token_url": "https://api.test/token", "revoke_url": "https://api.test/revoke"}
    broker.add_secret("api", MASTER, "https://api.test", kind="oauth2", client_id="c", **urls)
    broker.apply({**TEMPLATE, "mint": {"scopes": ["read"]}})
    assert broker.task("api").get("https://api.test/").status == 200
    broker.chit("backup", broker.dir / "backup")
    broker.kill()
    broker.chit("restore", broker.dir / "backup", "--force")
    origin.forget()
    broker.start().wait_records("credential.revoke")
    assert [(r.path, r.form["token"]) for r in origin.requests] == [
        ("/revoke", "minted-0123456789")
    ]


def test_root_restores_for_the_brokers_user(backed_up, make_broker, origin):
    need_root()
    old, backup = backed_up
    new = make_broker(init=False, uid=NOBODY)
    new.home.mkdir(0o700)
    shutil.copy(old.key_file, new.key_file)
    for path in new.home, new.key_file:
        os.chown(path, NOBODY, NOBODY)
    new.chit("restore", backup, "--key-file", new.key_file, uid=None)
    assert_serves(new.start().task("api"), origin)


def test_backup_overwrites_only_when_told(backed_up, tmp_path):
    broker, file = backed_up[0], tmp_path / "taken"
    file.write_text("mine")
    assert "--force" in broker.chit("backup", file, check=1).stderr
    assert file.read_text() == "mine"
    assert broker.json("backup", file, "--force")["records"] > 5
    for own in "chit.db", "chit.db-wal":
        said = broker.chit("backup", broker.home / own, "--force", check=1).stderr
        assert "part of the store" in said
    assert "No such file" in broker.chit("backup", tmp_path / "no/such", check=1).stderr


def test_restore_overwrites_only_when_told_and_keeps_the_old_store(broker, origin):
    backup = broker.dir / "backup"
    task = stock(broker).task("api")
    broker.chit("backup", backup)
    broker.add_secret("later", "added-after-the-backup", "https://other.test")
    assert "chit stop" in broker.chit("restore", backup, "--force", check=1).stderr
    broker.kill()  # so that the newest change is only in the WAL
    assert "--force" in broker.chit("restore", backup, check=1).stderr
    replaced = broker.json("restore", backup, "--force")["replaced"]
    assert sql(replaced, "SELECT name FROM vault WHERE name = 'later'") == [("later",)]
    broker.start()
    assert [secret["name"] for secret in broker.json("secret", "list")] == ["api"]
    assert not task.dir.exists()
    assert_serves(broker.task("api"), origin)


def test_damaged_backup_restores_nothing(backed_up, make_broker):
    old, backup = backed_up
    new = make_broker(init=False)
    copy = new.dir / "copy"

    def refusal(key_file=old.key_file):
        said = new.chit("restore", copy, "--key-file", key_file, check=1).stderr
        assert not new.database.exists() and not list(new.home.glob("*draft*"))
        return said

    for statement, words in [
        ("UPDATE audit SET record = replace(record, 'api', 'ape') WHERE seq < 6", "record"),
        ("DELETE FROM audit WHERE seq > 2", "audit chain"),
        ("UPDATE vault SET sealed = x'00' WHERE kind = 'template'", 'template "api"'),
    ]:
        shutil.copy(backup, copy)
        sql(copy, statement)
        assert words in refusal()
    copy.write_bytes(backup.read_bytes()[:10000])
    assert "damaged" in refusal()
    shutil.copy(backup, copy)
    new.key_file.write_text("x" * 40)
    assert "wrong key file" in refusal(new.key_file)


@pytest.mark.parametrize("change", [("rotate", "slot", "--key-file", "next"), ("remove", "1")])
def test_a_credential_that_chit_cannot_renew_is_not_left_stale_in_silence(make_broker, change):
    broker = make_broker(start=False)
    (broker.home / "config.json").unlink()
    broker.start().chit("key", "add", "--key-file", "spare", cwd=broker.dir)
    assert "systemd-creds encrypt" in broker.chit("key", *change, cwd=broker.dir).stderr
