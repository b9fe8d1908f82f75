"""Issuing: its rate, its cost in memory, and that every record is synced first."""

import re
import time

from harness import Origin, need, program, scratch, wait_for
from measure import in_turn, load, memory, process_time
from peers import Vault
from report import number
from subject import Chit


def _rates(bench, sides, connections):
    results = in_turn(sides, bench.repeats, lambda side: load(side, connections, bench.seconds))
    for side, result in zip(sides, results):
        bench.report.load(side.name, connections, result)
    return [result["rate"] for result in results]


def issue(bench, stack):
    """Leases a second, beside Vault's service tokens"""
    sides = Chit(stack, bench.ca).issuing(), Vault(stack).issuing()
    for connections, factor in (32, 12), (1, 8):
        ours, theirs = _rates(bench, sides, connections)
        measure = f"Leases a second, {connections} at once"
        bench.report.compare(measure, ours, "Vault", theirs, at_least=factor)


def token(bench, stack):
    """`chit-shim token` beside `vault read`, as whole processes"""
    task, vault = Chit(stack, bench.ca).task(), Vault(stack)
    sides = [
        ([program("chit-shim"), "token", "bench"], {"CHIT_SOCKET": task.socket}),
        ([vault.program, "read", "kv/app"], vault.env),
    ]
    runs = bench.size(10, 2)
    ours, theirs = in_turn(sides, bench.repeats, lambda s: process_time(s[0], runs, env=s[1]))
    bench.report.note(f"chit-shim {number(ours * 1e3)} ms, vault {number(theirs * 1e3)} ms")
    measure = "`chit-shim token`, runs a second"
    bench.report.compare(measure, 1 / ours, "`vault read`", 1 / theirs, at_least=40)


def keeper_memory(bench, stack):
    """The keeper's memory beside Vault's, idle and with many live leases"""
    chit, vault, leases = Chit(stack, bench.ca), Vault(stack), bench.size(50_000, 100)
    sides = chit.issuing(), vault.issuing()
    time.sleep(bench.seconds)
    idle = [memory(side.pids[0]) for side in sides]
    full = []
    for side in sides:
        load(side, 32, 3600, requests=leases)
        time.sleep(bench.seconds)
        full.append(memory(side.pids[0]))
        bench.report.note(f"{side.name}: {number(memory(side.pids[0], 'RssAnon'))} MiB anonymous")
    assert chit.status()["leases"] >= leases
    for state, (ours, theirs) in ("idle", idle), (f"{leases:,} leases", full):
        bench.report.compare(f"Keeper MiB, {state}", ours, "Vault", theirs, at_most=0.1)


def scale(bench, stack):
    """The issue rate with a long log and many live tasks, beside an empty store"""
    full, records, tasks = Chit(stack, bench.ca), bench.size(1_000_000, 2000), bench.size(1000, 20)
    # Each of these leases leaves two records: its issue and its expiry.
    load(full.issuing(ttl="1s"), 32, 3600, requests=records // 2)
    wait_for(lambda: full.status()["leases"] == 0, "the leases to expire")
    for _ in range(tasks):
        full.task()
    status = full.status()
    assert status["records"] >= records and status["tasks"] >= tasks, status
    sides = full.issuing("full store"), Chit(stack, bench.ca).issuing("empty store")
    ours, theirs = _rates(bench, sides, 32)
    measure = f"Leases a second, {records:,} records, {tasks:,} tasks"
    bench.report.compare(measure, ours, "empty store", theirs, at_least=0.8)


def _strace(output, calls, *flags):
    # -D keeps the keeper this process's child.
    return [need("strace"), "-D", "-f", "-qq", "-o", output, f"--trace={calls}", *flags]


def slow_syncs(trace, ms):
    """A wrapper under which every sync takes that much longer."""
    delay = f"--inject=fsync,fdatasync:delay_exit={ms}ms"
    return _strace(trace, "fsync,fdatasync", "--seccomp-bpf", delay)


def slow_disk(bench, stack):
    """The issue rate when strace makes every sync take 2 ms longer"""
    trace = scratch() / "trace"
    side = Chit(stack, bench.ca, wrapper=slow_syncs(trace, 2)).issuing()
    for connections in 32, 1:
        _rates(bench, [side], connections)
    assert "(DELAYED)" in trace.read_text(), "no sync was delayed"


def synced_before_sent(trace, marker):
    """Whether the log held `marker` and was synced, before it was sent in an HTTP message."""
    written = synced = False
    syncing = set()  # threads whose sync began after the write
    for line in trace:
        thread, call = line.split(maxsplit=1)
        if call.startswith("pwrite") and "chit.db-wal>" in call and marker in call:
            written = True
        elif written and re.match(r"f(data)?sync\(.*chit.db-wal>", call):
            syncing.add(thread)
        elif re.match(r"send|write", call) and "HTTP/1.1" in call and marker in call:
            return synced
        synced |= thread in syncing and "sync" in call[:20] and call.endswith("= 0")
    raise AssertionError(f"the trace shows no message with {marker}")


def durability(bench, stack):
    """strace shows each record synced before its token or its request leaves"""
    path, origin, count = scratch() / "trace", stack.enter_context(Origin()), bench.size(20, 3)
    calls = "pwrite64,pwritev,fsync,fdatasync,write,writev,sendto,sendmsg"
    wrapper = _strace(path, calls, "--decode-fds=path", "--string-limit=70000")
    chit = Chit(stack, bench.ca, origin, "http://api.test", wrapper=wrapper)
    task = chit.task()
    markers = [f'\\"{task.lease()["id"]}\\"' for _ in range(count)]
    for index in range(count):
        markers.append(f"/proof-{index}-end")
        assert task.get(chit.url + markers[-1]).status == 200
    chit.broker.stop()
    trace = path.read_text().splitlines()
    late = [marker for marker in markers if not synced_before_sent(trace, marker)]
    assert not late, f"sent before their records were synced: {late}"
    unsynced = [line for line in trace if not re.match(r"\d+ +f(data)?sync", line)]
    assert not synced_before_sent(unsynced, markers[0]), "the check passes without any sync"
    bench.report.note(f"{count} tokens and {count} requests: record written, synced, then sent")
