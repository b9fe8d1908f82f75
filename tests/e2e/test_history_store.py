"""A store whose tail or rows were changed, or that went back in time, is noticed."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import NOBODY, ROOT, chain, need_root
from harness.vault import TEMPLATE, assert_serves, sql, stock

FORMAT_1 = ROOT / "tests/fixtures/format-1"


def verify(broker, *args, **options):
    return broker.json("audit", "verify", *args, **options)


def refusal(broker):
    """Why the broker does not start. The store's records stay as they are."""
    before = chain.read(broker.database)
    with broker.log_file.open("a") as log, broker.spawn("serve", stderr=log) as process:
        assert process.wait(20) == 1
    assert chain.read(broker.database) == before
    return broker.log_file.read_text().rpartition("chit: ")[2]


def forget_witnesses(broker):
    for path in broker.log_file, broker.home / "chit.db.newest":
        path.unlink(missing_ok=True)


class Revoked:
    """A stopped broker that has revoked a grant and a lease, narrowed a template and removed a
    secret; and a copy of its store from before that."""

    def __init__(self, broker):
        self.broker, self.old = stock(broker), broker.dir / "old.db"
        broker.add_secret("gone", "a-secret-that-is-removed", "https://api.test")
        self.key = broker.chit("audit", "key").stdout.strip()
        task, other = broker.task("api"), broker.task("api")
        lease = other.lease(reason="as it was")["id"]
        broker.stop()
        shutil.copy(broker.database, self.old)
        broker.start().chit("grant", "revoke", task.info["grants"][0]["id"])
        assert other.api("DELETE", f"/v1/leases/{lease}").status == 200
        other.lease(reason="the newest")
        broker.apply({**TEMPLATE, "allow": [{"http": ["GET"], "path": "/probe"}]})
        broker.chit("secret", "remove", "gone")
        broker.stop()
        self.kept = chain.save(broker.dir / "kept", chain.read(broker.database)[-1:])
        files = broker.database, broker.home / "chit.db.newest", broker.log_file
        self.files = {path: path.read_bytes() for path in files if path.exists()}

    def mend(self):
        self.broker.close()
        for path in self.broker.home.glob("chit.db*"):
            path.unlink()
        for path, content in self.files.items():
            path.write_bytes(content)

    def edit(self, script):
        chain.execute(self.broker.database, f"ATTACH '{self.old}' AS old; {script}")


@pytest.fixture(scope="module")
def module_store(make_shared_broker):
    broker = make_shared_broker()
    broker.verify_at_close = False
    return Revoked(broker)


@pytest.fixture
def store(module_store):
    yield module_store
    module_store.mend()


def put_back(kind):
    return f"INSERT OR REPLACE INTO vault SELECT * FROM old.vault WHERE kind = '{kind}'"


ROW_CHANGES = {
    "an old task": put_back("task"),
    "an old template": put_back("template"),
    "a removed secret": put_back("secret"),
    "an ended lease": "INSERT INTO leases SELECT * FROM old.leases",
    "no counters": "DELETE FROM vault WHERE kind = 'counters'",
    "no lease": "DELETE FROM leases",
    "a hidden row": "UPDATE vault SET kind = CAST(kind AS BLOB) WHERE kind = 'template'",
}


@pytest.mark.parametrize("change", ROW_CHANGES)
def test_a_row_that_was_put_back_or_deleted(store, change):
    broker, trust = store.broker, ["--key", store.key, "--checkpoint", store.kept]
    assert verify(broker, *trust)["verdict"] == "ok"
    store.edit(ROW_CHANGES[change])
    assert verify(broker, *trust, check=1)["damage"] == "rows"
    assert "put back, deleted or changed" in refusal(broker)
    assert "does not verify" in broker.chit("backup", broker.dir / change, check=1).stderr
    broker.chit("restore", broker.dir / change, "--force", check=1)


def test_old_rows_with_their_old_head(store):
    store.edit(
        """DELETE FROM vault; DELETE FROM leases; INSERT INTO vault SELECT * FROM old.vault;
        INSERT INTO leases SELECT * FROM old.leases; REPLACE INTO facts SELECT * FROM old.facts"""
    )
    assert verify(store.broker, "--key", store.key, check=1)["damage"] == "cut"
    assert "was changed" in refusal(store.broker)


@pytest.mark.parametrize("kind, confirmed", [("task", True), ("template", False)])
def test_salvage_goes_on_and_says_what_it_cannot_vouch_for(store, origin, kind, confirmed):
    broker = store.broker
    store.edit(put_back(kind))
    done = broker.chit("salvage", "--json")
    assert json.loads(done.stdout)["confirmed"] == confirmed
    assert ("chit template list" in done.stderr) != confirmed
    assert broker.start().json("task", "list") == []
    assert ("not shown" in broker.records("broker.restore")[0]["reason"]) != confirmed
    assert_serves(broker.task("api"), origin)
    assert verify(broker, "--key", store.key, "--checkpoint", store.kept)["verdict"] == "ok"


def test_a_row_that_is_changed_beside_a_running_broker_is_not_taken_in(store):
    broker = store.broker.start()
    store.edit(put_back("template"))
    assert broker.api("GET", "/v1/audit/rows").json["ok"] is False
    assert "put back" in broker.chit("key", "rotate", "data", check=1).stderr
    broker.apply(TEMPLATE | {"ttl": "30m"})
    assert verify(broker)["verdict"] == "ok"

    # A row that is away while the broker deletes it does not stay in the head.
    task = broker.task("api")
    (row,) = sql(broker.database, "SELECT * FROM vault WHERE name = ? LIMIT 1", task.id)
    sql(broker.database, "DELETE FROM vault WHERE kind = ? AND name = ?", *row[:2])
    task.end()
    broker.stop()
    sql(broker.database, "INSERT INTO vault VALUES (?, ?, ?)", *row)
    assert "put back" in refusal(broker)


@pytest.mark.parametrize("relabel", ["", "DROP TABLE archives; PRAGMA user_version = 1"])
def test_a_rewritten_tail_fails_and_is_never_signed(store, relabel):
    broker = store.broker
    forget_witnesses(broker)
    chain.rewrite_tail(broker.database, b"the newest", b"some other")
    store.edit(relabel)
    assert verify(broker, "--key", store.key, check=1)["damage"] == "unsigned_tail"
    assert "was changed" in refusal(broker)
    broker.chit("audit", "checkpoint", check=1)
    assert json.loads(broker.chit("salvage", "--json").stdout)["records_file"]
    assert not any(b"some other" in line for line in chain.read(broker.database))


@pytest.mark.parametrize("head", ["value", "substr(value, 1, instr(value, ':') + 64)"])
def test_a_store_cannot_be_passed_off_as_format_1(store, head):
    store.edit(
        f"""{put_back("task")}; DROP TABLE archives; PRAGMA user_version = 1;
        UPDATE facts SET value = {head} WHERE name = 'head'"""
    )
    assert not verify(store.broker, "--key", store.key, check=1)["ok"]
    assert "was changed" in refusal(store.broker)


def test_a_chain_that_was_cut_at_a_checkpoint_needs_no_kept_one(store):
    forget_witnesses(store.broker)
    chain.load(store.broker.database, chain.read(store.old))
    assert verify(store.broker, check=1)["damage"] == "cut"


def test_the_public_key_that_the_store_names_is_the_chains(store):
    stranger = chain.Key("stranger").public
    sql(store.broker.database, "UPDATE facts SET value = ? WHERE name = 'public_key'", stranger)
    assert not verify(store.broker, "--key", store.key, check=1)["ok"]


def test_what_a_killed_broker_leaves_is_verified_whole(store):
    broker = store.broker
    while chain.read(broker.database)[-1].count(b'"event":"checkpoint"'):
        broker.start().kill()
    finding = verify(broker, "--key", store.key, "--whole")
    assert finding["verdict"] == "ok" and finding["signed_through"] < finding["last"]


def test_a_busy_broker_raises_no_alarm(store):
    broker = store.broker.start()
    task = broker.task("api", rate=100000)
    with ThreadPoolExecutor(1) as pool, task.connect() as connection:
        verdicts = pool.submit(lambda: {verify(broker)["verdict"] for _ in range(10)})
        while not verdicts.done():
            assert connection.call("POST", "/v1/leases", {"ttl": "10ms"}).status == 201
            assert broker.api("POST", "/v1/keys/rotate", {"key": "data"}).status == 200
    assert verdicts.result() == {"ok"}


def test_an_auditor_gets_the_same_checks_through_the_broker(make_broker):
    need_root()
    broker = stock(make_broker(config={"roles": {"auditor": {"users": [NOBODY]}}}))
    broker.verify_at_close = False
    assert verify(broker, uid=NOBODY)["verdict"] == "ok"
    sql(broker.database, "DELETE FROM vault WHERE kind = 'template'")
    assert verify(broker, uid=NOBODY, check=1)["damage"] == "rows"


def test_a_lost_wal_is_noticed_and_can_be_put_back(store, tmp_path):
    broker, wal = store.broker.start(), store.broker.home / "chit.db-wal"
    grant = broker.task("api").info["grants"][0]["id"]
    broker.restart().chit("grant", "revoke", grant)
    broker.kill()
    shutil.move(wal, tmp_path / "wal")
    said = refusal(broker)
    assert "gone back in time" in said and "chit salvage" in said
    assert verify(broker, check=1)["damage"] == "rolled_back"
    assert "gone back in time" in broker.chit("doctor", check=False).stdout
    shutil.move(tmp_path / "wal", wal)
    assert broker.start().records("grant.revoke", grant=grant)


@pytest.mark.parametrize("witness", ["chit.db.newest", "serve.log", "broker.log", "broker.log.1"])
def test_each_witness_alone_shows_an_older_file(store, origin, witness):
    broker, log = store.broker, store.broker.log_file.read_bytes()
    shutil.copy(store.old, broker.database)
    if witness == "chit.db.newest":
        broker.log_file.unlink()
    else:
        forget_witnesses(broker)
        (broker.log_file if witness == "serve.log" else broker.home / witness).write_bytes(log)
    assert "gone back in time" in refusal(broker)
    # A start with another log is no way round it.
    assert "gone back in time" in broker.chit("task", "list", check=1).stderr

    assert "gone back in time" in broker.chit("salvage").stderr
    assert broker.start().json("task", "list") == []
    assert "gone back in time" in broker.records("broker.restore")[0]["reason"]
    assert_serves(broker.task("api"), origin)
    for path in broker.home.glob("broker.log*"):
        path.unlink()


def test_a_restore_is_no_alarm_but_undoing_it_by_hand_is(store):
    broker = store.broker
    replaced = broker.json("restore", store.old, "--force")["replaced"]
    broker.start().stop()
    shutil.copy(replaced, broker.database)
    assert "was replaced" in refusal(broker)


def test_the_checkpoint_of_a_new_signing_key_is_logged(store):
    key_id = store.broker.start().json("key", "rotate", "signing")["key_id"]
    assert key_id in store.broker.log()


def test_a_gateway_cannot_put_a_checkpoint_into_the_log(store):
    need_root()
    broker = store.broker.start()
    assert broker.task("api").get("https://api.test/probe").status == 200
    made_up = json.loads(store.kept.read_bytes()) | {"seq": 99999}
    with open(f"/proc/{broker.gateways()[0]}/fd/2", "wb") as stream:
        stream.write(chain.encode({"event": "checkpoint", "checkpoint": made_up}) + b"\nordinary\n")
    broker.stop()
    assert "ordinary" in broker.log() and '"seq":99999' not in broker.log()


@pytest.fixture
def released(make_broker):
    broker = make_broker(init=False)
    broker.home.mkdir()
    shutil.copyfile(FORMAT_1 / "chit.db", broker.database)
    shutil.copyfile(FORMAT_1 / "test.key", broker.key_file)
    (broker.home / "config.json").write_text(json.dumps({"key_file": str(broker.key_file)}))
    return broker


@pytest.mark.parametrize("command", ["serve", "restore", "salvage"])
def test_format_1_becomes_format_2_whole_and_bound(released, origin, tmp_path, command):
    broker, pin = released, ["--key", FORMAT_1 / "audit.pub"]
    before = chain.read(broker.database)
    finding = verify(broker, *pin)
    assert finding["verdict"] == "ok" and "leases were not checked" in finding["notes"][0]
    if command == "restore":
        broker.chit("restore", shutil.move(broker.database, tmp_path / "backup"))
    elif command == "salvage":
        broker.chit("salvage")
    assert_serves(broker.start().task("api"), origin)
    assert chain.read(broker.database)[: len(before)] == before
    # The record that named the format leaves the table, and its archive goes.
    broker.chit("audit", "archive", tmp_path / "archive")
    assert verify(broker, *pin)["verdict"] == "ok"
    (tmp_path / "archive").unlink()
    broker.stop()
    assert sql(broker.database, "PRAGMA user_version") == [(2,)]
    broker.verify_at_close = False
    sql(broker.database, "DELETE FROM vault WHERE kind = 'template'")
    assert verify(broker, check=1)["damage"] == "rows"
    assert "put back, deleted" in refusal(broker)


def test_a_migration_signs_no_rewritten_tail_and_cannot_be_undone(released):
    broker, released.verify_at_close = released, False
    chain.rewrite_tail(broker.database, b'"event":"issue"', b'"event":"issue","reason":"x"')
    assert verify(broker)["verdict"] == "partial"
    assert "was changed" in refusal(broker)
    assert sql(broker.database, "PRAGMA user_version") == [(1,)]

    shutil.copyfile(FORMAT_1 / "chit.db", broker.database)
    broker.start().stop()
    shutil.copyfile(FORMAT_1 / "chit.db", broker.database)
    assert "gone back in time" in refusal(broker)


def spread(log, events, ms):
    for event in events:
        log.ms += ms
        log.add(event, **(log.identity(chain.Key("stranger")) if "restore" in event else {}))


@pytest.mark.parametrize(
    "events, ms, is_possible",
    [
        (["use"] * 40, 0, True),
        (["use", "broker.outage", "use"], 3_600_000, True),  # frozen, or the clock was set
        (["broker.start", "use"] * 30, 5000, True),  # killed again and again
        (["broker.archive"], 0, True),
        (["use"] * 30, 1000, False),
        (["use", "broker.stop"], 0, False),
        (["task.end", "use"], 0, False),
        (["broker.restore"], 0, False),
    ],
)
def test_the_tail_of_format_1_is_at_best_unchecked(released, events, ms, is_possible):
    log, released.verify_at_close = chain.Chain(), False
    spread(log, events, ms)
    chain.load(released.database, log.lines)
    finding = verify(released, "--key", log.key.public, check=int(not is_possible))
    assert finding["key_id"] == log.key.id
    if is_possible:
        assert finding["verdict"] == "partial" and finding["unchecked"][0]["first"] == 3
    else:
        assert (finding["damage"], finding["seq"]) == ("unsigned_tail", 3)


def test_an_older_store_is_refused_before_it_is_migrated(released):
    newer = json.loads(chain.read(released.database)[-1])
    line = {"event": "checkpoint", "checkpoint": {**newer, "seq": newer["seq"] + 5}}
    (released.home / "broker.log").write_bytes(chain.encode(line) + b"\n")
    released.verify_at_close = False
    assert verify(released, check=1)["damage"] == "rolled_back"
    assert "gone back in time" in refusal(released)
    assert sql(released.database, "PRAGMA user_version") == [(1,)]
    assert "put the right files back" in released.chit("doctor", check=False).stdout


def test_a_crash_before_an_upgrade_names_the_older_brokers_last_record(released):
    # Only the vault's key can make a store of format 1 that crashed, so the stop is disguised
    # from the reading at the start, which checks no hash but the newest record's.
    released.verify_at_close, last = False, json.loads(chain.read(released.database)[-1])
    sql(released.database, "UPDATE audit SET record = replace(record, 'broker.stop', 'deny')")
    (crash,) = released.start().records("broker.crash")
    assert (crash["last_seq"], crash["last_time"]) == (last["seq"], last["time"])
