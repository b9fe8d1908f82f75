"""`chit approval watch` on a real terminal."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import git, wait_for
from harness.terminal import Terminal

WAITING, PROMPT = "Waiting for requests", "skip or quit: "
PUSH = {
    "name": "push",
    "secret": "forge",
    "origin": "https://forge.test",
    "allow": [
        {"git": "fetch", "repo": "acme/app"},
        {"git": "push", "repo": "acme/app", "refs": ["refs/heads/**"], "approval": "use"},
    ],
}
ASKED = {
    "name": "asked",
    "origin": "https://api.test",
    "approval": "grant",
    "allow": [{"http": "GET", "path": "/**"}],
}


@pytest.fixture
def broker(broker, forge):
    broker.add_secret("forge", forge.token, forge.url)
    broker.apply(PUSH, ASKED)
    return broker


def ask(broker, reason="to read"):
    reply = broker.task("asked").api("POST", "/v1/leases", {"reason": reason})
    assert reply.status == 202
    return reply.json["approval"]


def test_a_push_pauses_until_it_is_allowed(broker, forge, tmp_path):
    task, url = broker.task("push", name="fix"), forge.create("acme/app")
    old = forge.refs("acme/app")["refs/heads/main"]
    task.exec("git", "clone", url, tmp_path)
    git("-C", tmp_path, "commit", "--allow-empty", "-m", "Next")
    new = git("-C", tmp_path, "rev-parse", "HEAD")
    with ThreadPoolExecutor() as pool, Terminal(broker, "approval", "watch") as terminal:
        push = pool.submit(task.exec, "git", "-C", tmp_path, "push", "origin", "main", "main:copy")
        terminal.answer(PROMPT, "y\n")
        terminal.answer(PROMPT, "\n")
        terminal.answer(PROMPT, "")
        assert forge.refs("acme/app") == {"refs/heads/main": old}
        terminal.answer("", "allow\n")
        push.result()
        terminal.answer(WAITING, "\x04")
        assert terminal.finish() == 0
    assert forge.refs("acme/app") == {"refs/heads/main": new, "refs/heads/copy": new}
    assert f"{task.id} (fix)" in terminal.shown
    assert re.search(rf"refs/heads/main\s+from +{old}\s+to +{new}", terminal.shown)
    assert re.search(rf"refs/heads/copy\s+from +nothing: it is new\s+to +{new}", terminal.shown)


def test_typing_ahead_approves_nothing(broker):
    with Terminal(broker, "approval", "watch") as terminal:
        terminal.answer(WAITING, "allow")  # a line that is begun, and ended only at the prompt
        first, second = ask(broker), ask(broker)
        terminal.answer(PROMPT, "\n")
        terminal.answer(PROMPT, "deny not today\nallow\nallow\n")
        terminal.answer(PROMPT, "skip\n")
        terminal.answer(WAITING, "\x04")
        assert terminal.finish() == 0
    assert broker.records("approval.allow") == []
    (denial,) = broker.records("approval.deny")
    assert (denial["approval"], denial["reason"]) == (first, "not today")
    assert [row["id"] for row in broker.json("approval", "list")] == [second]


def test_a_reason_stays_text_and_an_answer_from_elsewhere_ends_the_prompt(broker):
    reason = "\x1b[2Jok\r\n\u202e\x9b" + " " * 60 + "wants to  nothing at all"
    approval = ask(broker, reason)
    outputs = [
        broker.chit("approval", *words).stdout
        for words in [["list"], ["list", "--json"], ["show", approval]]
    ]
    assert broker.json("approval", "show", approval)["reason"] == reason
    with Terminal(broker, "approval", "watch") as terminal:
        terminal.answer(PROMPT, "")
        broker.chit("approval", "allow", approval, "--reason", "fine")
        terminal.answer("no longer pending", "\x04")
        assert terminal.finish() == 0
    for text in [*outputs, terminal.shown]:
        assert not set(text) & set("\x1b\u202e\x9b")
    assert r"\x1b[2Jok\x0d\x0a\u202e\u009b" in terminal.shown
    assert len(re.findall(r"^ *wants to", terminal.shown, re.M)) == 1
    assert max(map(len, terminal.shown.splitlines())) <= 80
    assert wait_for(lambda: broker.records("approval.allow"))[0]["reason"] == "fine"


def test_it_waits_for_a_stopped_broker_and_does_not_start_it(broker):
    with Terminal(broker, "approval", "watch") as terminal:
        terminal.answer(WAITING, "")
        broker.stop()
        terminal.answer("The broker has gone", "")
        broker.start()
        ask(broker)
        terminal.answer(PROMPT, "quit\n")
        assert terminal.finish() == 0
