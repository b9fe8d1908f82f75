"""Every archive that is in its place is read, and none that is absent is left out in silence."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

from harness import NOBODY, chain, need_root, scratch
from harness.archives import archive_daily
from harness.vault import sql, stock

DAYS = 9


class Daily:
    """A running broker with one use on each day, and seven archives."""

    def __init__(self, broker):
        self.broker, self.folder = stock(broker), scratch()
        self.key = broker.chit("audit", "key").stdout.strip()
        self.archives = archive_daily(broker, self.folder, self.work, DAYS)
        self.files = [Path(archive["file"]) for archive in self.archives]
        self.contents = [file.read_bytes() for file in self.files]

    def work(self):
        task = self.broker.task("api")
        assert task.get("https://api.test/").status == 200
        task.end()

    def mend(self):
        for file, content in zip(self.files, self.contents):
            file.unlink(missing_ok=True)
            file.write_bytes(content)

    def span(self, first, last=None):
        return self.archives[first]["first"], self.archives[last or first]["through"]

    def verify(self, *args, **options):
        return self.broker.json("audit", "verify", "--key", self.key, *args, **options)

    def uses(self, *args):
        done = self.broker.chit("audit", "log", "--event", "use", "--json", *args)
        return len(done.stdout.splitlines()), done.stderr


def unchecked(finding):
    return [(gap["first"], gap["through"]) for gap in finding["unchecked"]]


@pytest.fixture(scope="module")
def module_daily(make_shared_broker):
    return Daily(make_shared_broker(config={"roles": {"auditor": {"users": [NOBODY]}}}))


@pytest.fixture
def daily(module_daily):
    yield module_daily
    module_daily.mend()


def test_all_commands_read_all_archives(daily):
    broker, finding = daily.broker, daily.verify("--whole")
    assert (finding["verdict"], finding["first"], finding["unchecked"]) == ("ok", 1, [])
    assert daily.uses("--archived") == (DAYS, "")
    assert len(broker.chit("audit", "history", "--archived", "--json").stdout.splitlines()) == DAYS
    export = broker.chit("audit", "export", "--archived").stdout.encode()
    assert export.startswith(b"".join(daily.contents))
    assert len(broker.json("audit", "report")["tasks"]) == DAYS


def test_an_edit_in_any_archive_fails(daily):
    for file, content in zip(daily.files, daily.contents):
        file.write_bytes(content.replace(b'"path":"/"', b'"path":"/x"'))
        finding = daily.verify(check=1)
        assert finding["damage"] == "edited" and str(file) in finding["summary"]
        daily.mend()


@pytest.mark.parametrize("gone", [[0], [3], [6], [2, 3], [0, 2, 5]], ids=str)
def test_the_verdict_names_what_is_absent_and_the_rest_is_read(daily, gone):
    for index in gone:
        daily.files[index].unlink()
    spans = [daily.span(2, 3)] if gone == [2, 3] else [daily.span(index) for index in gone]
    finding = daily.verify()
    assert (finding["verdict"], unchecked(finding)) == ("partial", spans)
    assert finding["records"] == finding["last"] - sum(last - first + 1 for first, last in spans)
    assert sum((gap["files"] for gap in finding["unchecked"]), []) == [
        str(daily.files[index]) for index in gone
    ]
    said = daily.broker.chit("audit", "verify").stdout
    assert said.startswith("PARTIAL: only a part") and "OK" not in said
    daily.verify("--whole", check=1)
    count, warnings = daily.uses("--archived")
    assert count == DAYS - len(gone)
    assert all(f"records {first} to {last} are left out" in warnings for first, last in spans)

    daily.files[1].write_bytes(daily.contents[1].replace(b'"path":"/"', b'"path":"/x"'))
    assert daily.verify(check=1)["damage"] == "edited"


def test_no_command_is_silent_about_a_moved_archive(daily, tmp_path):
    broker, moved = daily.broker, shutil.move(daily.files[3], tmp_path / "moved")
    for command in ["history"], ["log", "--last"], ["export", "--partial"]:
        assert str(daily.files[3]) in broker.chit("audit", *command, "--archived").stderr
    assert "only a part" in broker.chit("audit", "export", "--archived", check=1).stderr
    assert broker.json("audit", "report")["about"]["partial"]
    page = broker.chit("audit", "report", "--key", daily.key)
    assert "<h2>Only a part" in page.stdout and "only a part" in page.stderr

    # Naming that one file is enough, also through a pipe.
    assert daily.verify("--archive", moved)["verdict"] == "ok"
    assert daily.verify("--archive", "-", input=daily.contents[3])["verdict"] == "ok"
    assert daily.uses("--archived", "--archive", moved) == (DAYS, "")
    assert "records %d to %d are left out" % daily.span(4, 6) in daily.uses("--archive", moved)[1]


def test_what_stands_in_an_archives_place(daily):
    file, content = daily.files[3], daily.contents[3]
    for replace, words in [
        (lambda: file.write_bytes(gzip.compress(content)), "gzip"),
        (lambda: os.mkfifo(file), "not a regular file"),
    ]:
        file.unlink()
        replace()
        (gap,) = daily.verify()["unchecked"]
        assert words in gap["reason"]


@pytest.mark.parametrize("index", [0, 3, 6])
def test_an_archive_that_was_cut_is_damage(daily, index):
    lines = daily.contents[index].splitlines()
    for rest in lines[2:], lines[:-2], []:
        chain.save(daily.files[index], rest)
        assert daily.verify(check=1)["damage"] == "removed"
        assert "may be left out" in daily.uses("--archived")[1]
        daily.broker.chit("audit", "export", "--archived", check=1)


def test_what_comes_before_a_gap_must_be_signed_by_itself(daily, tmp_path):
    daily.files[1].unlink()
    lines = daily.contents[0].replace(b'"path":"/"', b'"path":"/x"').splitlines()
    chain.save(daily.files[0], chain.relink(lines))
    assert daily.verify(check=1)["seq"] == len(lines)
    chain.save(daily.files[0], chain.relink(lines, chain.Key("stranger")))
    assert daily.verify(check=1)["damage"] == "foreign_key"
    # Even with no pinned key: a later record has the hash of that archive's last.
    assert daily.broker.json("audit", "verify", check=1)["damage"] == "edited"
    daily.files[0].unlink()
    named = chain.save(tmp_path / "named", daily.contents[0].splitlines()[:-1])
    assert daily.verify("--archive", named, check=1)["damage"] == "unsigned_tail"


def test_a_kept_checkpoint_in_a_gap_proves_nothing(daily, tmp_path):
    daily.files[3].unlink()
    kept = [daily.contents[index].splitlines()[-1] for index in (3, 1)]
    finding = daily.verify("--checkpoint", chain.save(tmp_path / "kept", kept))
    assert (finding["verdict"], finding["kept_checkpoints"]) == ("partial", 1)
    daily.verify("--checkpoint", chain.save(tmp_path / "kept", kept[:1]), check=1)


def test_an_auditor_is_told_of_an_archive_that_is_closed_to_them(daily):
    need_root()
    for file in daily.files:
        file.chmod(0o600 if file == daily.files[3] else 0o644)
    (gap,) = daily.verify(uid=NOBODY)["unchecked"]
    assert gap["files"] == [str(daily.files[3])] and "Permission denied" in gap["reason"]


def test_a_store_that_keeps_no_list_of_its_archives(daily, tmp_path):
    """As in format 1: only the archives themselves say where the older ones are."""
    daily.broker.chit("backup", copy := tmp_path / "copy")
    sql(copy, "DELETE FROM archives")
    assert daily.verify(copy)["verdict"] == "ok"
    holder = next(index for index, text in enumerate(daily.contents) if b"day-1.jsonl" in text)
    shutil.move(daily.files[holder], tmp_path / "moved")
    assert unchecked(daily.verify(copy)) == [daily.span(1), daily.span(holder)]
    assert daily.verify(tmp_path / "moved", copy)["verdict"] == "ok"


def test_a_new_signing_key_across_a_gap(broker, tmp_path):
    old, files = broker.chit("audit", "key").stdout.strip(), [tmp_path / name for name in "abc"]
    broker.chit("audit", "archive", files[0])
    broker.chit("audit", "archive", files[1])
    new = broker.json("key", "rotate", "signing")["public_key"]
    broker.chit("audit", "archive", files[2])
    files[1].unlink()
    assert broker.json("audit", "verify", "--key", old)["verdict"] == "partial"
    # The new key covers nothing before the gap, and the old one nothing after its announcement.
    assert broker.json("audit", "verify", "--key", new, check=1)["damage"] == "foreign_key"
    files[2].unlink()
    finding = broker.json("audit", "verify", "--key", old, check=1)
    assert finding["damage"] == "foreign_key" and "or pin each key" in finding["summary"]
    assert broker.json("audit", "verify", "--key", old, "--key", new)["verdict"] == "partial"


def test_archives_that_had_one_name_or_were_joined(broker, tmp_path):
    file, older = tmp_path / "archive", tmp_path / "older"
    through = broker.json("audit", "archive", file)["through"]
    file.rename(older)
    broker.chit("audit", "archive", file)
    assert unchecked(broker.json("audit", "verify")) == [(1, through)]
    file.write_bytes(older.read_bytes() + file.read_bytes())
    assert json.loads(file.read_text().partition("\n")[0])["seq"] == 1
    assert broker.json("audit", "verify")["verdict"] == "ok"


def test_the_last_task_says_when_some_of_it_is_archived(broker, tmp_path):
    def said(command):
        return broker.chit("audit", command, "--last", check=False).stderr

    task = stock(broker).task("api")
    broker.chit("audit", "archive", tmp_path / "first")
    assert "add --archived" in said("log")
    task.lease()
    assert "add --archived" in said("log") and "add --archived" in said("history")
    broker.task("api").lease()
    assert said("log") == said("history") == ""
