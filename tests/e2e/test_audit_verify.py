"""`chit audit verify` names each kind of damage. CHIT_TEST_ROUNDS runs the seeded tests longer."""

import contextlib
import json
import os
import random
import re
import shutil
import sqlite3

import pytest

from harness import ROOT, SANITIZED, chain, program, run

ROUNDS = int(os.environ.get("CHIT_TEST_ROUNDS", 3 if SANITIZED else 15))


def verify(*args, check=False, **options):
    result = run(program("chit"), "audit", "verify", "--json", *args, check=check, **options)
    finding = json.loads(result.stdout)
    assert result.returncode == (0 if finding["ok"] else 1), result.stderr
    assert finding["ok"] or finding["summary"] in result.stderr
    return finding


def random_chain(rng):
    log = chain.Chain()
    for _ in range(rng.randint(2, 4)):
        log.task(rng.randint(1, 3), rng.randint(0, 2))
        rng.choice([log.rotate, log.restore, log.checkpoint])()
    return log


def checkpoints(lines):
    return [seq for seq, line in enumerate(lines, 1) if b'"event":"checkpoint"' in line]


def signed_records(lines):
    return [seq for seq, line in enumerate(lines, 1) if b'"signature"' in line]


def change_one_use(rng, lines):
    seq = rng.choice([seq for seq, line in enumerate(lines, 1) if b'"user":"ci"' in line])
    lines[seq - 1] = lines[seq - 1].replace(b'"user":"ci"', b'"user":"cj"')
    return seq


# Each of these damages `lines` in place, and returns the finding that it must cause.


def edit(rng, lines):
    seq = rng.randint(1, len(lines) - 1)
    line = bytearray(lines[seq - 1])
    at = rng.randrange(len(line))
    line[at] = rng.choice([byte for byte in b'0123456789abcdefXYZ",{' if byte != line[at]])
    lines[seq - 1] = bytes(line)
    return "edited", seq


def remove(rng, lines):
    seq = rng.randint(1, len(lines) - 4)
    del lines[seq - 1 : seq - 1 + rng.randint(1, 3)]
    return "removed", seq


def insert_forged(rng, lines):
    seq = rng.randint(2, len(lines))
    header = {name: json.loads(lines[seq - 1])[name] for name in ("v", "seq", "prev", "time")}
    lines.insert(seq - 1, rng.choice([chain.encode({**header, "event": "use"}), b"not a record"]))
    return "inserted", seq


def insert_copy(rng, lines):
    seq = rng.randint(2, len(lines))
    copied = rng.choice([n for n in range(1, len(lines) + 1) if n not in (seq - 1, seq)])
    lines.insert(seq - 1, lines[copied - 1])
    return "inserted", seq


def reorder(rng, lines):
    a, b = sorted(rng.sample(range(len(lines)), 2))
    if rng.random() < 0.5:
        lines[a], lines[b] = lines[b], lines[a]
    else:
        lines.insert(b, lines.pop(a))
    return "reordered", a + 1


def recompute(rng, lines):
    seq = change_one_use(rng, lines)
    lines[:] = chain.relink(lines)
    return "recomputed", min(n for n in signed_records(lines) if n > seq)


def sign_with_foreign_key(rng, lines):
    change_one_use(rng, lines)
    lines[:] = chain.relink(lines, chain.Key("forger"))
    return "foreign_key", 2


def sign_the_rest_with_foreign_key(rng, lines):
    seq = change_one_use(rng, lines)
    first = min(n for n in checkpoints(lines) if n > seq)
    lines[:] = chain.relink(lines)[:first]
    record = {**json.loads(lines[-1]), "key_id": chain.Key("forger").id}
    record["signature"] = chain.Key("forger").sign("chit-checkpoint-v1", record, "time")
    lines[-1] = chain.encode(record)
    return "foreign_key", first


def cut(rng, lines):
    seq = rng.randint(2, len(lines) - 1)
    del lines[seq:]
    return "cut", seq + 1


DAMAGES = [edit, remove, insert_forged, insert_copy, reorder, recompute, cut]
DAMAGES += [sign_with_foreign_key, sign_the_rest_with_foreign_key]


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_is_named_with_its_first_record(damage, tmp_path):
    for seed in range(ROUNDS):
        rng = random.Random(f"{damage.__name__} {seed}")
        log = random_chain(rng)
        key = rng.choice([chain.Key("b-0000000000000001"), log.key])
        trust = ["--key", key.public, "--checkpoint", chain.save(tmp_path / "kept", log.lines[-1:])]
        if seed < 3:
            assert verify(chain.save(tmp_path / "log", log.lines), *trust)["ok"], seed
        if damage is cut:  # a restored broker's checkpoint says nothing of the chain before it
            restored = max([0] + [n for n, x in enumerate(log.lines) if b".restore" in x])
            log.task()
            chain.save(tmp_path / "kept", log.lines[-1:])
            tail = log.lines[restored:]
            kind, seq = cut(rng, tail)
            log.lines[restored:], expected = tail, (kind, seq + restored)
            trust[1] = chain.Key("b-0000000000000001").public
        elif damage is sign_with_foreign_key:
            expected, trust = damage(rng, log.lines), trust[:2]
        else:
            expected = damage(rng, log.lines)
        finding = verify(chain.save(tmp_path / "log", log.lines), *trust)
        assert (finding.get("damage"), finding.get("seq")) == expected, (seed, finding)


def test_a_log_that_was_rolled_back_and_went_on_is_named(tmp_path):
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        first, second = chain.Chain(), chain.Chain()
        for _ in range(rng.randint(0, 3)):
            first.task(), second.task()
        first.task(rng.randint(1, 3), 1)
        second.task(4, rng.randint(2, 4))
        log, kept = chain.save(tmp_path / "log", second.lines), tmp_path / "kept"
        finding = verify(log, "--checkpoint", chain.save(kept, first.lines[-1:]))
        assert (finding["damage"], finding["seq"]) == ("rolled_back", first.seq)


def hide_from_index(database, rng, rows):
    """Rebuilds an index without one row, then puts its definition back."""
    column = rng.choice(["task", "lease"])
    seq = rng.choice([row["seq"] for row in rows if row[column]])
    whole = f"CREATE INDEX audit_{column} ON audit ({column}) WHERE {column} IS NOT NULL"
    chain.execute(
        database,
        f"""DROP INDEX audit_{column}; {whole} AND seq <> {seq}; PRAGMA writable_schema = ON;
            UPDATE sqlite_master SET sql = '{whole}' WHERE name = 'audit_{column}'""",
    )
    return seq


def change_column(database, rng, rows):
    column = rng.choice(["task", "lease"])
    seq = rng.choice([row["seq"] for row in rows if row[column]])
    value = rng.choice(["NULL", "99999"])
    chain.execute(database, f"UPDATE audit SET {column} = {value} WHERE seq = {seq}")
    return seq


def narrow_index(database, rng, rows):
    column = rng.choice(["task", "lease"])
    narrow = f"CREATE INDEX audit_{column} ON audit ({column}) WHERE seq <> 5"
    chain.execute(database, f"DROP INDEX audit_{column}; {rng.choice([narrow, ''])}")
    return 0


@pytest.mark.parametrize("damage", [hide_from_index, change_column, narrow_index])
def test_what_would_hide_a_row_from_queries_is_named(damage, make_broker, tmp_path):
    empty, database = make_broker(start=False).database, tmp_path / "copy.db"
    for seed in range(max(ROUNDS // 3, 2)):
        rng = random.Random(seed)
        shutil.copy(empty, database)
        chain.load(database, random_chain(rng).lines)
        assert verify(database)["ok"]
        with contextlib.closing(sqlite3.connect(database)) as db:
            db.row_factory = sqlite3.Row
            rows = db.execute("SELECT seq, task, lease FROM audit").fetchall()
        seq = damage(database, rng, rows)
        finding = verify(database)
        assert (finding.get("damage"), finding.get("seq")) == ("index", seq), (seed, finding)


def test_a_log_of_many_checkpoints_is_judged_as_exactly(tmp_path):
    """Past 1,000 signatures, the first reading skips those that a later one covers."""
    log = chain.Chain()
    pinned = log.key.public
    for step in range(1040):
        log.add("broker.stop", user="ci")
        {1010: log.rotate, 1020: log.restore}.get(step, log.checkpoint)()

    def judge(lines):
        finding = verify(chain.save(tmp_path / "log", lines), "--key", pinned)
        return finding.get("damage"), finding.get("seq", finding["signed_through"])

    assert judge(log.lines) == (None, log.seq)
    assert judge(log.lines[:-1]) == ("unsigned_tail", log.seq - 1)
    stops = [seq for seq, line in enumerate(log.lines, 1) if b"broker.stop" in line]
    for seq in (stops[1005], stops[1015], stops[-1]):
        lines = list(log.lines)
        lines[seq - 1] = lines[seq - 1].replace(b'"ci"', b'"cj"')
        assert judge(chain.relink(lines)) == ("recomputed", seq + 1)


@pytest.fixture
def sample():
    log = chain.Chain()
    log.task()
    return log


def test_an_export_must_end_signed(sample, tmp_path):
    finding = verify(chain.save(tmp_path / "log", sample.lines[:-1]))
    assert (finding["damage"], finding["seq"]) == ("unsigned_tail", 3)
    assert verify(chain.save(tmp_path / "log", []))["summary"].endswith("the log is empty")


def test_a_pass_says_what_it_does_not_prove(sample, tmp_path):
    forged = chain.save(tmp_path / "log", chain.relink(sample.lines, chain.Key("forger")))
    result = run(program("chit"), "audit", "verify", forged)
    assert result.stdout.startswith("OK") and "no key was pinned" in result.stderr


def test_a_restore_cannot_bring_in_a_key(sample, tmp_path):
    pinned, sample.key = sample.key, chain.Key("forger")
    sample.restore()
    finding = verify(chain.save(tmp_path / "log", sample.lines), "--key", pinned.public)
    assert (finding["damage"], finding["seq"]) == ("foreign_key", sample.seq)


def test_only_the_old_key_can_announce_a_new_one(sample, tmp_path):
    pinned, sample.key = sample.key, chain.Key("forger")
    sample.key.id = pinned.id
    sample.rotate()
    finding = verify(chain.save(tmp_path / "log", sample.lines), "--key", pinned.public)
    assert (finding["damage"], finding["seq"]) == ("recomputed", sample.seq - 1)


def test_an_unsigned_archive_record_excuses_no_gap(sample, make_broker):
    broker = make_broker(start=False)
    broker.verify_at_close = False
    key = {"broker": sample.broker, "key_id": sample.key.id, "public_key": sample.key.public}
    sample.add("broker.archive", **key, first=1, through=2, last_hash=chain.sha256(sample.lines[1]))
    chain.load(broker.database, sample.lines[2:])
    assert verify(broker.database, "--key", sample.key.public)["damage"] == "removed"
    sample.checkpoint()
    chain.load(broker.database, sample.lines[2:])
    assert verify(broker.database, "--key", sample.key.public)["ok"]


def test_moving_a_restore_does_not_get_round_a_kept_checkpoint(sample, tmp_path):
    kept = [sample.lines[-1]]
    sample.restore()
    sample.task()
    kept.append(sample.lines[-1])

    # Whoever holds the key writes another history, in which that broker appears only later.
    forged = chain.Chain()
    forged.task()
    forged.task(5)
    identity = {"key_id": forged.key.id, "public_key": forged.key.public}
    forged.add("broker.restore", previous_broker=forged.broker, broker=sample.broker, **identity)
    forged.broker = sample.broker
    forged.checkpoint()
    trust = ["--key", sample.key.public, "--checkpoint", chain.save(tmp_path / "kept", kept)]
    finding = verify(chain.save(tmp_path / "log", forged.lines), *trust)
    assert (finding.get("damage"), finding.get("seq")) == ("rolled_back", sample.seq)


@pytest.mark.parametrize("archived", [0, 2])
def test_a_file_is_checked_also_where_the_database_has_its_records(
    archived, sample, make_broker, tmp_path
):
    broker, lines = make_broker(start=False), list(sample.lines)
    broker.verify_at_close = False
    key = {"broker": sample.broker, "key_id": sample.key.id, "public_key": sample.key.public}
    sample.add("broker.archive", **key, first=1, through=len(lines))
    sample.checkpoint()
    chain.load(broker.database, sample.lines[archived:])

    def damage(content):
        return verify(chain.save(tmp_path / "file", content), broker.database).get("damage")

    assert damage(lines) is None
    assert damage([line.replace(b'"ci"', b'"cj"') for line in lines]) == "edited"
    assert damage(lines + lines[4:5]) == damage(lines[:4] + lines[5:]) == "edited"


def test_a_kept_checkpoint_may_be_indented(sample, tmp_path):
    kept = tmp_path / "kept"
    kept.write_text(json.dumps(json.loads(sample.lines[-1]), indent=2))
    log = chain.save(tmp_path / "log", sample.lines)
    assert verify(log, "--checkpoint", kept)["kept_checkpoints"] == 1


def test_a_checkpoint_of_another_broker_is_an_error(sample, tmp_path):
    kept = chain.save(tmp_path / "kept", chain.Chain("b-other").lines[-1:])
    log = chain.save(tmp_path / "log", sample.lines)
    result = run(program("chit"), "audit", "verify", log, "--checkpoint", kept, check=1)
    assert "b-other" in result.stderr and "OK" not in result.stdout


def test_an_export_that_went_through_windows(sample, tmp_path):
    text = b"".join(line + b"\r\n" for line in sample.lines).decode()
    log, key = tmp_path / "log", tmp_path / "key"
    key.write_bytes(f"{sample.key.public}\r\n".encode("utf-16"))
    for content in (text, "\ufeff" + text, text.rstrip(), text + "\r\n"):
        log.write_bytes(content.encode())
        assert verify(log, "--key", key)["records"] == sample.seq
    log.write_bytes(text.replace("acme", "acm?", 1).encode())
    assert "Windows" in verify(log)["summary"]
    for encoding in ("utf-16", "utf-16-le", "utf-16-be"):
        log.write_bytes(text.encode(encoding))
        assert "UTF-16" in run(program("chit"), "audit", "verify", log, check=1).stderr


def test_a_pipe_and_bad_arguments(sample, tmp_path):
    log = chain.save(tmp_path / "log", sample.lines)
    assert verify("-", input=log.read_bytes())["ok"]
    (tmp_path / "long").write_bytes(b"x" * (33 << 20))
    for args, status, words in [
        ([tmp_path / "missing"], 1, "No such file"),
        ([tmp_path], 1, "Is a directory"),
        ([tmp_path / "long"], 1, "limit for a record"),
        ([log, "--key", "AAAA"], 2, "not 32 bytes in base64"),
        ([log, "--key", log], 2, "line 2 is not a public key"),
        ([log, "--checkpoint", "/dev/null"], 1, "holds no checkpoint"),
        ([log, "--broker", "b-1"], 2, "--from URL"),
    ]:
        assert words in run(program("chit"), "audit", "verify", *args, check=status).stderr


def test_a_real_log_through_rotation_rollback_and_restore(broker, tmp_path):
    old_key = broker.chit("audit", "key").stdout.strip()
    broker.chit("key", "rotate", "signing")
    new_key = broker.chit("audit", "key").stdout.strip()
    assert new_key != old_key
    broker.chit("backup", tmp_path / "backup")
    broker.add_secret("later", "a-value-for-the-test", "https://api.test")
    (tmp_path / "kept").write_text(broker.chit("audit", "checkpoint").stdout)
    broker.stop()
    # The broker's own log holds checkpoints too.
    for kept in (tmp_path / "kept", broker.log_file):
        assert verify(broker.database, "--key", old_key, "--checkpoint", kept)["kept_checkpoints"]
        assert verify(tmp_path / "backup", "--checkpoint", kept)["damage"] == "cut"

    broker.chit("restore", tmp_path / "backup", "--force")
    broker.start()
    for key in (old_key, new_key):
        assert verify("--key", key, env=broker.env)["ok"]
    assert verify("--checkpoint", tmp_path / "kept", env=broker.env)["damage"] == "rolled_back"


def test_the_shell_in_the_docs_checks_an_export(broker, tmp_path):
    page = (ROOT / "docs/audit.md").read_text().partition("## Checking an export without chit")[2]
    links, signature = re.findall(r"```sh\n(.*?)```", page, re.S)[:2]
    broker.add_secret("one", "a-value-for-the-test", "https://api.test")
    lines = broker.chit("audit", "export").stdout.encode().splitlines()
    (tmp_path / "broker.pub").write_text(broker.chit("audit", "key").stdout)

    def passes(script, content):
        chain.save(tmp_path / "audit.jsonl", content)
        return run("sh", "-c", script, cwd=tmp_path, check=False).returncode == 0

    assert passes(links, lines) and passes(signature, lines)
    edited = [line.replace(b'"secret":"one"', b'"secret":"two"') for line in lines]
    assert not passes(links, edited) and not passes(links, lines[:1] + lines[2:])
    assert passes(links, chain.relink(edited)) and not passes(signature, chain.relink(edited))
