"""Timing, load, and what processes cost."""

import dataclasses
import json
import os
import statistics
import time
from pathlib import Path

from harness import children, clean_env, run, scratch
from harness.process import BUILD

LOAD = BUILD / "tests/bench/load"
MIB = 1 << 20


@dataclasses.dataclass
class Target:
    """One side of a comparison: how a client reaches it, and the processes that serve it."""

    name: str
    url: str
    env: dict = dataclasses.field(default_factory=dict)
    flags: tuple = ()  # for the load client
    pids: tuple = ()  # with their descendants


def family(*pids):
    found = list(pids)
    for pid in found:
        found += children(pid)
    return found


def cpu_seconds(pids):
    ticks = 0
    for pid in family(*pids):
        try:
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        except OSError:
            continue  # it has just ended, and now counts for its parent
        ticks += sum(map(int, fields[11:15]))  # its own and its dead children's
    return ticks / os.sysconf("SC_CLK_TCK")


def machine_ticks():
    """The CPU time that has passed, and how much of it a hypervisor gave to other machines."""
    ticks = list(map(int, Path("/proc/stat").read_text().split()[1:9]))
    return sum(ticks), ticks[-1]


def memory(pid, field="VmRSS"):
    """In MiB. VmHWM is the peak, and RssAnon what is not shared with other processes."""
    lines = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").open())
    return int(lines[field].split()[0]) / 1024


def load_command(target, connections, seconds, requests=None):
    limit = ["-n", max(requests, connections)] if requests else []
    return [LOAD, "-c", connections, "-t", seconds, *limit, *target.flags, target.url]


def load(target, connections, seconds, requests=None):
    """One run of the load client, in which every request must succeed."""
    cpu = cpu_seconds(target.pids)
    command = load_command(target, connections, seconds, requests)
    result = json.loads(run(*command, env=target.env, timeout=seconds + 300).stdout)
    assert not result["refused"], f"{target.name} answered {result['last_refusal']}: {result}"
    cpu = (cpu_seconds(target.pids) - cpu) / (result["requests"] + connections)
    return {**result, "rate": result["requests"] / result["seconds"], "cpu": cpu}


def in_turn(sides, repeats, measure):
    """Measures each side once a round, so that drift hits all alike. Returns their medians."""
    rounds = [[measure(side) for side in sides] for _ in range(repeats)]
    return [_median(results) for results in zip(*rounds)]


def _median(results):
    if isinstance(results[0], dict):
        return {key: statistics.median(result[key] for result in results) for key in results[0]}
    return statistics.median(results)


def duration(*argv, **options):
    """The seconds that a command takes."""
    started = time.perf_counter()
    run(*argv, **options)
    return time.perf_counter() - started


def process_time(argv, runs, env=None, inputs=()):
    """The median seconds of a short command, started with as little overhead as Python allows.

    `inputs` are descriptors that it inherits and reads from their start."""
    argv, env, times = list(map(str, argv)), clean_env(**(env or {})), []
    with (scratch() / "output").open("w+") as output:
        actions = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
        actions += [(os.POSIX_SPAWN_DUP2, output.fileno(), fd) for fd in (1, 2)]
        for _ in range(1 + runs):
            for fd in inputs:
                os.lseek(fd, 0, os.SEEK_SET)
            started = time.perf_counter()
            _, status = os.waitpid(os.posix_spawn(argv[0], argv, env, file_actions=actions), 0)
            times.append(time.perf_counter() - started)
            assert status == 0, f"{argv[0]}: {Path(output.name).read_text()}"
    return statistics.median(times[1:])
