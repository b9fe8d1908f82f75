"""The command line: usage, help and what is made from it, and starting the broker on demand."""

import contextlib
import json
import os
import re
import signal
import stat
from pathlib import Path

import pytest

from harness import need, program, run, wait_for
from harness.process import BUILD

PROGRAMS = ["chit", "chit-shim"]
OPEN = {"name": "open", "origin": "https://api.test", "allow": [{"http": "GET", "path": "/**"}]}


def listed_words(name, *group):
    text = run(program(name), *group, "--help").stdout
    return re.findall(r"^  (\S+)", text.partition("\nCommands:\n")[2], re.M)


@pytest.fixture(scope="module", params=PROGRAMS)
def described(request):
    """A program's name, and {command: its flags} as --help shows them."""
    name, commands = request.param, {}
    for first in listed_words(name):
        for words in [[first, second] for second in listed_words(name, first)] or [[first]]:
            text = run(program(name), *words, "--help").stdout
            assert text.startswith(f"Usage: {name} {' '.join(words)}")
            flags = text.partition("\nFlags:\n")[2]
            commands[" ".join(words)] = re.findall(r"^  (?:-\w, )?(--[\w-]+)", flags, re.M)
    assert len(commands) > 5
    return name, commands


def test_the_manual_page_has_every_command_and_flag(described):
    name, commands = described
    page = BUILD / f"share/man/man1/{name}.1"
    run(need("mandoc"), "-T", "lint", "-W", "error", page)
    sections = page.read_text().replace("\\-", "-").split(f"\n.SS {name} ")[1:]
    assert len(sections) == len(commands)
    for command, flags in commands.items():
        (section,) = [text for text in sections if re.match(f"{command}\\s", text)]
        assert re.findall(r"^\.B (?:-\w, )?(--[\w-]+)", section, re.M) + ["--help"] == flags


def complete_in_bash(name, lines):
    script = f"""source {BUILD}/share/bash-completion/completions/{name}
    for line; do
        read -ra COMP_WORDS <<<"$line"; [[ $line == *' ' ]] && COMP_WORDS+=('')
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _{name} {name} "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}"
    done"""
    return run("bash", "-c", script, "bash", *lines).stdout


def complete_in_fish(name, lines):
    script = f"""source {BUILD}/share/fish/vendor_completions.d/{name}.fish
    for line in $argv; echo (complete -C $line | string split -f1 \\t); end"""
    return run(need("fish"), "--no-config", "-c", script, *lines).stdout


def complete_in_zsh(name, lines):
    """Types each line and a tab into a real line editor, and notes what would be offered."""
    setup = f"""PS1= fpath=({BUILD}/share/zsh/*(/) $fpath); autoload compinit; compinit -uD
    compadd() {{
        local -a found
        [[ " $* " == *' -'[ADO]' '* ]] || {{ builtin compadd -O found "$@"; offered+=($found) }}
        builtin compadd "$@"
    }}
    note() {{
        offered=(); _main_complete; print -r "<$offered>"
        compstate[list]= compstate[insert]=
    }}
    probe() {{ zle note; BUFFER= }}; zle-line-init() {{ print ready }}
    zle -C note complete-word note; zle -N probe; zle -N zle-line-init; bindkey '^I' probe"""
    script = """zmodload zsh/zpty; zpty shell zsh -f; zpty -w shell 'eval $SETUP'
    zpty -r shell seen '*ready*'
    for line; do
        zpty -wn shell "$line"$'\\t'; zpty -r shell seen '*<*>*'
        print -r -- "${${seen##*<}%%>*}"
    done
    zpty -d shell"""
    env = {"SETUP": setup, "TERM": "vt100"}
    return run(need("zsh"), "-fc", script, "zsh", *lines, env=env).stdout


@pytest.mark.release_only
@pytest.mark.parametrize("complete", [complete_in_bash, complete_in_fish, complete_in_zsh])
def test_completion_offers_every_command_and_flag(described, complete):
    name, commands = described
    wanted = {f"{name} {command} --": set(flags) for command, flags in commands.items()}
    for command in commands:
        words = command.split()
        for depth, word in enumerate(words):
            wanted.setdefault(" ".join([name, *words[:depth], ""]), set()).add(word)
    for line, offered in zip(wanted, complete(name, wanted).splitlines(), strict=True):
        assert set(offered.split()) - {"--help"} == wanted[line] - {"--help"}, line


@pytest.mark.parametrize("name", PROGRAMS)
def test_version(name):
    assert re.fullmatch(rf"{name} \d+\.\d+\.\d+\n", run(program(name), "--version").stdout)


@pytest.mark.parametrize(
    "line, words",
    [
        ("", "Usage: chit COMMAND"),
        ("task", "Usage: chit task COMMAND"),
        ("staus", "did you mean 'chit status'?"),
        ("task creat", "did you mean 'chit task create'?"),
        ("--json status", "the command must come before '--json'"),
        ("task create --grnt=hush", "did you mean --grant?"),
        ("task create -grant open", "did you mean --grant?"),
        ("task create", "at least one --grant"),
        ("task create -g open --ttl", "--ttl needs a value"),
        ("task create -g open --ttl 5", "--ttl: '5' is not a duration"),
        ("task create -g open --ttl 1m --ttl 2m", "given twice"),
        ("task create -g open --rate 0", "not a rate"),
        ("task create -g open --uid no-such-user", "no user"),
        ("task show", "usage: chit task show [FLAGS] ID"),
        ("task end ../secrets/x", "cannot be a task's id"),
        ("task end t-1 --all", "exactly one"),
        ("task end", "exactly one"),
        ("secret add name hush", "at most 1 operand"),
        ("stop --json", "has no flag --json"),
        ("serve --key-file a --passphrase-file b", "exclude each other"),
        ("serve --connect-to nonsense", "connect_to"),
        ("approval watch", "needs a terminal"),
        ("completion csh", "bash, zsh or fish"),
    ],
)
def test_wrong_usage_exits_with_2_and_names_the_next_step(tmp_path, line, words):
    done = run(program("chit"), *line.split(), env={"CHIT_HOME": tmp_path}, check=2)
    assert words in done.stderr and "hush" not in done.stderr and done.stdout == ""


def test_output_that_is_lost_is_a_failure():
    with open("/dev/full", "w") as full:
        assert "cannot write" in run(program("chit"), "--help", stdout=full, check=1).stderr


def test_tasks_leases_and_grants_for_people_and_for_scripts(broker):
    broker.apply(OPEN, {**OPEN, "name": "second"})
    for noun in ["task", "lease", "approval"]:
        assert broker.json(noun, "list") == [] and broker.chit(noun, "list").stdout == ""
    made = broker.json("task", "create", "-g", "open", "--name=job", "--ttl", "2h", "--rate", "7")
    assert Path(made["dir"], "broker.sock").is_socket() and made["expires_at"] and made["rate"] == 7
    assert re.search(rf"{made['id']} +job .* in [12]h.* open\n", broker.chit("task", "list").stdout)

    task = broker.task("open")
    lease = task.lease()
    assert [row["id"] for row in broker.json("lease", "list", "--task", task.id)] == [lease["id"]]
    assert broker.json("lease", "list", "--task", made["id"]) == []
    assert lease["id"] in broker.chit("lease", "list").stdout
    assert (
        f"chit grant resume {lease['grant']}" in broker.chit("lease", "revoke", lease["id"]).stderr
    )
    assert "suspended" in broker.chit("task", "show", task.id).stdout
    assert broker.json("grant", "resume", lease["grant"])["state"] == "active"
    added = broker.json("grant", "add", task.id, "second")
    assert broker.json("grant", "revoke", added["id"])["state"] == "suspended"

    assert broker.json("status")["tasks"] == 2 and "is ready" in broker.chit("status").stdout
    assert "1 lease, 0 uses, 0 refusals" in broker.chit("task", "end", task.id).stderr
    assert [row["id"] for row in broker.json("task", "end", "--all")] == [made["id"]]
    assert broker.chit("task", "show", made["id"], "--json", check=1).stdout == ""


def test_task_end_by_secret_spares_the_others(broker):
    broker.add_secret("leaked", "a-token-value", "https://api.test")
    broker.apply(OPEN, {**OPEN, "name": "keyed", "secret": "leaked"})
    spared, hit = broker.task("open"), broker.task("keyed")
    assert hit.id in broker.chit("task", "end", "--secret", "leaked").stderr
    assert [row["id"] for row in broker.json("task", "list")] == [spared.id]


def test_task_show_draws_the_subtasks(broker):
    broker.apply(OPEN)
    top = broker.task("open")

    def subtask(parent, name):
        made = parent.api("POST", "/v1/subtasks", {"grants": ["open"], "name": name}).json
        return type(parent)(broker, {**made, "dir": parent.dir / made["dir"]})

    subtask(subtask(top, "first"), "inner")
    subtask(top, "last")
    tree = broker.chit("task", "show", top.id).stdout
    assert re.findall(r"^  ([├└│─ ]+) t-\w+ \((\w+)\)", tree, re.M) == [
        ("├─", "first"),
        ("│  └─", "inner"),
        ("└─", "last"),
    ]


def test_the_printed_bubblewrap_command_works_as_pasted(make_broker, tmp_path):
    broker = make_broker(start=False)
    broker.runtime_dir = broker.env["CHIT_RUNTIME_DIR"] = tmp_path / "it's a $dir"
    broker.admin_socket = broker.runtime_dir / "admin.sock"
    broker.start().apply(OPEN)
    text = broker.chit("task", "create", "--grant", "open").stdout
    assert all(words in text for words in ["docker run --network none", "podman run", "runsc"])
    command = text.partition("bubblewrap:\n")[2].partition("\n\n")[0]
    assert run("sh", "-c", command.replace("COMMAND", "curl -sS https://api.test/")).stdout == "ok"


def test_status_and_stop_never_start_the_broker(make_broker):
    broker = make_broker(start=False)
    assert "not running" in broker.chit("status", check=1).stderr
    assert broker.json("status", check=1)["ready"] is False
    assert "not running" in broker.chit("stop").stderr
    assert not broker.listening()


def test_commands_that_race_start_one_broker_that_holds_nothing_of_theirs(make_broker):
    broker = make_broker(start=False)
    inherited, writer = os.pipe()
    with contextlib.ExitStack() as stack:
        racers = [
            stack.enter_context(broker.spawn("task", "list", "--json", pass_fds=[writer]))
            for _ in range(8)
        ]
        os.close(writer)
        # Each of these reads to the end of a pipe, which a broker that held it would never give.
        assert [json.loads(racer.communicate()[0]) for racer in racers] == [[]] * 8
    os.set_blocking(inherited, False)
    assert os.read(inherited, 1) == b""
    os.close(inherited)

    pid = broker.json("status")["pid"]
    assert os.getsid(pid) == pid and len(broker.records("broker.start")) == 1
    assert stat.S_IMODE((broker.home / "broker.log").stat().st_mode) == 0o600
    assert "already running" in broker.chit("serve", check=1).stderr
    broker.chit("stop")
    assert len(broker.records("broker.stop")) == 1 and not broker.listening()


def test_a_killed_broker_is_started_again(make_broker):
    broker = make_broker(start=False)
    broker.chit("task", "list")
    os.kill(broker.json("status")["pid"], signal.SIGKILL)
    wait_for(lambda: not broker.listening(), "the broker to die")
    assert broker.json("task", "list") == []


def test_a_broker_that_cannot_start_says_why(make_broker):
    assert "chit init" in make_broker(init=False).chit("task", "list", check=1).stderr
    broker = make_broker(start=False)
    broker.key_file.write_bytes(broker.key_file.read_bytes().strip()[::-1])
    said = broker.chit("task", "list", check=1).stderr
    assert "the broker did not start" in said and "key file" in said and "hint: " in said
    broker.key_file.unlink()
    assert str(broker.key_file) in broker.chit("task", "list", check=1).stderr
