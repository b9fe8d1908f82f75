"""The cost of starting and ending a sandbox, alone and in a large checkout."""

import contextlib
import json
import os

from harness import clean_env, git, need, program, scratch
from measure import in_turn, process_time
from subject import Chit

FROM_DESCRIPTOR = ("--ro-bind-data", "--file")
# chit's own additions, which are neither mounts nor namespaces; each takes one argument.
EXTRAS = ("--seccomp", "--info-fd", "--json-status-fd", "--block-fd")

SPY = """#!/usr/bin/python3
import json, os, sys
words = sys.argv[1:]
files = {{fd: os.pread(int(fd), 1 << 20, 0).decode()
         for flag, fd in zip(words, words[1:]) if flag in {flags}}}
with open({record!r}, "w") as record:
    json.dump([words, files], record)
os.execv({bwrap!r}, sys.argv)
"""


def _observe_bwrap(command, chit):
    """The arguments that `chit run` gives bubblewrap, and the files that it passes."""
    spy = scratch() / "bwrap"
    record = spy.with_name("record.json")
    spy.write_text(SPY.format(flags=FROM_DESCRIPTOR, record=str(record), bwrap=need("bwrap")))
    spy.chmod(0o755)
    chit.broker.chit(*command, env={"PATH": f"{spy.parent}:{clean_env()['PATH']}"}, cwd=os.getcwd())
    return json.loads(record.read_text())


def _bare_bwrap(command, chit, stack):
    """The same namespaces and mounts around `true` alone, and the descriptors that they read."""
    words, files = _observe_bwrap(command, chit)
    argv, inputs, words = [need("bwrap")], [], iter(words[: words.index("--")])
    for word in words:
        if word in EXTRAS:
            next(words)
        elif word in FROM_DESCRIPTOR:
            inputs.append(os.memfd_create("file", 0))
            stack.callback(os.close, inputs[-1])
            os.write(inputs[-1], files[next(words)].encode())
            argv += word, inputs[-1]
        else:
            argv.append(chit.task().dir if "/tasks/t-" in word else word)
    return [*argv, "--", "/bin/true"], inputs


def start(bench, stack):
    """`chit run -- true`, beside bare bubblewrap with the same mounts"""
    chit, command = Chit(stack, bench.ca), ["run", "--grant", "bench", "--", "true"]
    stack.enter_context(contextlib.chdir(scratch()))
    sides = ([program("chit"), *command], ()), _bare_bwrap(command, chit, stack)

    def milliseconds(side):
        return process_time(side[0], bench.size(30, 2), chit.broker.env, side[1]) * 1e3

    ours, theirs = in_turn(sides, bench.repeats, milliseconds)
    bench.report.compare("`chit run -- true`, ms", ours, "bubblewrap", theirs, at_most=3)


def checkout(bench, stack):
    """An edit and `git commit -a` in a checkout of 100,000 files, beside the same without chit"""
    chit, top, files = Chit(stack, bench.ca), scratch(), bench.size(100_000, 500)
    for number in range(files):
        path = top / f"{number // 1000}/{number // 20}/{number}.c"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"int n = {number};\n")
        os.utime(path, (1e9, 1e9))
    git("-C", top, "init")
    git("-C", top, "config", "gc.auto", "0")
    git("-C", top, "add", ".")
    git("-C", top, "commit", "-qm", "All")
    git("-C", top, "gc", "-q")
    stack.enter_context(contextlib.chdir(top))
    job = [need("sh"), "-c", "echo >>0/0/0.c; git commit -qam Edit"]

    def milliseconds(argv):
        return process_time(argv, bench.size(5, 1), chit.broker.env, ()) * 1e3

    ours, theirs = in_turn(([program("chit"), "run", "--", *job], job), bench.repeats, milliseconds)
    measure = "A run that commits in 100,000 files, ms"
    bench.report.compare(measure, ours, "git alone", theirs, at_most=15)
