"""The log and the report show what is known of a request, and no more."""

import csv
import json
import os
import re

import pytest
from test_audit import log, render, section

from harness import NOBODY, chain, git, need_root, program, run, wait_for
from harness.gitea import Gitea
from harness.proxy import prepare, template, tunnel

FETCH = {"git": "fetch", "repo": "acme/*"}
PUSH = {"git": "push", "repo": "acme/*", "refs": ["refs/**"], "delete": True}
ZERO, ONE, TWO = "0" * 40, "1" * 40, "2" * 40


@pytest.fixture
def broker(make_broker):
    return prepare(make_broker(), template("push", FETCH, PUSH))


def pushed_total(dom):
    return re.search(r"<b>(\d+)</b>(Refs pushed[^<]*)", dom).groups()


@pytest.mark.release_only
def test_a_ref_that_gitea_declines_is_not_pushed(make_broker, ca, tmp_path):
    with Gitea(ca) as gitea:
        broker, url, work = make_broker({gitea.host: gitea}), gitea.create("app"), tmp_path / "app"
        gitea.api("POST", "/repos/acme/app/branch_protections", {"rule_name": "main"})
        broker.add_secret("gitea", gitea.new_token("push", "write:repository"), gitea.url)
        broker.apply(template("push", FETCH, PUSH, secret="gitea", origin=gitea.url))
        task = broker.task("push")
        task.exec("git", "clone", url, work)
        git("-C", work, "commit", "--allow-empty", "-m", "More")
        for refs in ["HEAD:main", "HEAD:refs/heads/a", "HEAD:refs/heads/a/b HEAD:c", ":c"]:
            task.exec("git", "push", "origin", *refs.split(), cwd=work, check=False)
        assert gitea.branches("app") == {"main", "a"}
    broker.wait_records("result", len(task.records("use")))

    failed = log(broker, "--outcome", "failed")
    assert [(r["status"], r["refs"][0]["ref"]) for r in failed] == [
        (200, "refs/heads/main"),
        (200, "refs/heads/a/b"),
    ]
    assert (
        "l-" in broker.chit("audit", "history", "--outcome", "failed", "--repo", "acme/app").stdout
    )
    table = broker.chit("audit", "log", "--last").stdout
    assert "; declined refs/heads/main (pre-receive hook declined)" in table
    assert re.search(r"; declined refs/heads/a/b \(.*\); accepted refs/heads/c\n", table)
    assert "refs/heads/c delete (claimed to be at " in table and "not confirmed" not in table
    assert broker.json("template", "suggest", "push")["uses"] == len(task.records("use"))

    broker.chit("audit", "report", "-o", tmp_path / "report.html")
    dom = render(tmp_path / "report.html", "#outcome=failed")
    assert pushed_total(dom) == ("3", "Refs pushed")
    shown = section(dom, "pushes")
    assert shown.count(" declined  ") >= 2 and "pre-receive hook declined" in shown
    assert "accepted" not in shown


@pytest.fixture
def older_log(tmp_path):
    made = chain.Chain()
    refs = [{"ref": "refs/heads/a", "old": ONE, "new": TWO}]
    refs.append({"ref": "refs/heads/b", "old": ONE, "new": ZERO})
    push = {"type": "git", "op": "push", "repo": "acme/app", "refs": refs}
    nothing = {"status": 0, "bytes_up": 0, "bytes_down": 0, "duration_ms": 5}
    for action, result in [
        (push, {**nothing, "status": 200, "bytes_up": 9}),
        ({"method": "PUT"}, {**nothing, "error": "the task ended"}),
        ({"method": "GET"}, {**nothing, "error": "cannot connect"}),
    ]:
        made.add("result", use=made.add("use", action=action), **result)
    made.add("use", action={"method": "GET"}, continues=7)
    made.checkpoint()
    return chain.save(tmp_path / "log", made.lines)


def test_an_older_log_confirms_no_push_and_shows_no_false_zero(older_log):
    table = run(program("chit"), "audit", "log", "--from", older_log).stdout
    push, cut, unreachable = re.findall(r"  result +(.*)", table)
    assert push.endswith("9 B up, 0 B down, 5 ms; the push is not confirmed")
    assert cut.startswith("status unknown for record 5, bytes up unknown, bytes down unknown")
    assert unreachable.startswith("no reply for record 7, 0 B up")
    assert "refs/heads/b delete (claimed to be at 1111" in table and "continues record 7" in table


@pytest.mark.release_only
def test_the_report_of_an_older_log_counts_no_push(older_log, tmp_path):
    run(program("chit"), "audit", "report", "--from", older_log, "-o", tmp_path / "report.html")
    dom = render(tmp_path / "report.html")
    assert pushed_total(dom) == ("0", "Refs pushed, at least")
    shown = section(dom, "pushes")
    assert (shown.count("not confirmed"), shown.count("(claimed)")) == (2, 1)


def test_a_cut_upload_shows_its_lower_bound(broker, origin):
    origin.route("/up", lambda request: (200, {}, b"".join(request.blocks())), stream=True)
    task, size = broker.task("api"), 18 << 20
    with tunnel(task) as sock:
        head = b"PUT /up HTTP/1.1\r\nHost: api.test\r\nContent-Length: %d\r\n\r\n" % (2 * size)
        sock.sendall(head + bytes(size))
        wait_for(lambda: origin.requests and origin.requests[0].size > size * 0.95, "the upload")
        task.end()
    table = broker.chit("audit", "log", "--outcome", "failed").stdout
    assert re.search(r"status unknown .* at least 1[678] MB up, bytes down unknown", table)


def test_a_push_that_a_crash_cuts_is_not_confirmed(broker, origin):
    path = "/acme/app.git/git-receive-pack"
    origin.route(path, lambda request: (200, {}, b"".join(request.blocks())), stream=True)
    command = f"{ONE} {TWO} refs/heads/a\0report-status".encode()
    with tunnel(broker.task("push")) as sock:
        sock.sendall(
            b"POST %b HTTP/1.1\r\nHost: api.test\r\nContent-Length: 99999\r\n"
            b"Content-Type: application/x-git-receive-pack-request\r\n\r\n%04x%b0000PACK"
            % (path.encode(), len(command) + 4, command)
        )
        broker.wait_records("use")
        broker.kill()
    [result] = broker.start().records("result")
    assert result["refs"] == [{"ref": "refs/heads/a", "verdict": "unknown"}]
    assert "; not confirmed refs/heads/a" in broker.chit("audit", "log").stdout


def test_another_users_attempt_is_none_of_the_tasks_refusals(broker):
    need_root()
    task = broker.task("api")
    run("curl", "-sS", "--unix-socket", task.socket, "http://chit/v1/grants", uid=NOBODY)
    [deny] = broker.wait_records("deny")
    broker.kill()
    broker.start()

    assert log(broker, "--event", "deny", "--user", str(NOBODY)) == [deny]
    assert not log(broker, "--event", "deny", "--user", str(os.getuid()))
    lines = broker.chit("audit", "log", "--event", "deny", "--csv").stdout.splitlines()
    [row] = csv.DictReader(lines)
    assert row["user"] == deny["user"] and f"by another user, uid {NOBODY}" in row["detail"]
    assert json.loads(broker.chit("audit", "history", "--grants", "--json").stdout)["refusals"] == 0
    assert [task["refusals"] for task in broker.json("audit", "report")["tasks"]] == [0]
    assert "0 refusals" in broker.chit("task", "end", task.id).stderr
