#!/usr/bin/python3
"""The audit chain at size: queries by task and lease, and verify beside sha256sum.

The logs are made up, but signed and in the real format. A task has 20 leases, 100 uses and a
checkpoint; the row "dense" has a checkpoint for every 7 records, as a nearly idle broker does."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.dont_write_bytecode = True
sys.path.append(str(ROOT / "tests/e2e/harness"))

import chain  # noqa: E402

CHIT = Path(os.environ.get("CHIT_BUILD", ROOT / "build")).resolve() / "bin/chit"


def write_export(path, records, leases, uses):
    """Returns the public key, and the id and first lease of a task in the middle."""
    with path.open("wb") as file:
        log, middle = chain.Chain(write=lambda line: file.write(line + b"\n")), None
        while log.seq < records or not middle:
            lease = f"l-{log.seq + 2}"
            task = log.task(leases, uses)
            middle = middle or (log.seq >= records / 2 and {"task": task, "lease": lease})
    return log.key.public, middle


class Log:
    """One log, as an export and as a stopped broker's database."""

    def __init__(self, folder, records):
        self.export = folder / f"{records}.jsonl"
        self.env = {**os.environ, "CHIT_HOME": str(folder / f"{records}")}
        self.env.pop("CHIT_RUNTIME_DIR", None)
        self.key, self.middle = write_export(self.export, records, 20, 5)
        measure([CHIT, "init", "--key-file", folder / "key"], self.env)
        with self.export.open("rb") as lines:
            chain.load(folder / f"{records}/chit.db", lines)

    def query(self, term):
        command = [CHIT, "audit", "log", "--json", f"--{term}", self.middle[term]]
        if not subprocess.run(command, env=self.env, capture_output=True).stdout:
            sys.exit(f"the query by {term} found nothing")
        return command, self.env


def measure(command, env=None):
    """Wall and CPU seconds of one run."""
    start = time.perf_counter()
    with subprocess.Popen(
        command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as child:
        errors = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.decode()}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime


def peak_mib(command, env=None):
    """Through time(1), since a child of this process would start with its peak."""
    result = subprocess.run(
        ["time", "-f", "%M", *command],
        env=env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=True,
    )
    return int(result.stderr.split()[-1]) / 1024


def compare(name, target, rounds, ours, other):
    """Runs both in turn, and prints the medians and their ratios."""
    runs = [(*measure(*ours), *measure(*other)) for _ in range(rounds)]
    wall, cpu, other_wall, other_cpu = map(statistics.median, zip(*runs))
    cells = [name, f"{wall * 1000:,.1f} ms", f"{other_wall * 1000:,.1f} ms"]
    cells += [f"{wall / other_wall:.2f}", f"{cpu / max(other_cpu, 1e-6):.2f}", target]
    print("|", " | ".join([*cells, f"{peak_mib(*ours):.1f} MiB"]), "|", flush=True)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000, help="the larger log's size")
    records = parser.parse_args(argv).records
    with tempfile.TemporaryDirectory(prefix="chit-bench-") as name:
        folder = Path(name)
        small, large = Log(folder, records // 10), Log(folder, records)
        size = large.export.stat().st_size / 1e6
        print(f"Audit chain of {records:,} records ({size:,.0f} MB)\n")
        print("| Measure, and beside what | chit | Beside | Ratio | CPU ratio | Target | Memory |")
        print("|---|---|---|---|---|---|---|")
        for term in ("task", "lease"):
            title = f"`log --{term}`; a tenth of the records"
            compare(title, "2", 51, large.query(term), small.query(term))
        hashing = (["sha256sum", large.export],)
        verify = [CHIT, "audit", "verify", "--key", large.key]
        compare("`verify` of the export; `sha256sum`", "5", 3, ([*verify, large.export],), hashing)
        for title, command in [
            ("`verify` of the database and its indexes", verify),
            ("`log --repo`, which reads all", [CHIT, "audit", "log", "--repo", "acme/app7"]),
            ("`history` of all leases", [CHIT, "audit", "history"]),
        ]:
            compare(f"{title}; the same", "", 1, (command, large.env), hashing)
        write_export(large.export, records, 1, 1)
        compare("`verify`, dense; the same", "5", 1, ([*verify, large.export],), hashing)


if __name__ == "__main__":
    main()
