"""Out of memory, a program aborts and says so, and the store stays sound."""

import http.client
import re
import resource
import signal
from pathlib import Path

import pytest
from harness.process import DEADLINE

# AddressSanitizer brings its own allocator, which reports the failure itself.
pytestmark = pytest.mark.release_only


def large_template(name):
    allow = [{"http": "GET", "path": f"/{number}/{'x' * 200}"} for number in range(100)]
    return {"name": name, "origin": "https://api.test", "allow": allow}


def test_a_keeper_without_memory_aborts_and_loses_nothing_that_it_confirmed(broker):
    status = Path(f"/proc/{broker.pid}/status").read_text()
    limit = int(re.search(r"VmData:\s+(\d+) kB", status)[1]) * 1024 + (4 << 20)
    resource.prlimit(broker.pid, resource.RLIMIT_DATA, (limit, limit))
    confirmed = set()

    with pytest.raises((OSError, http.client.HTTPException)):
        for number in range(1000):
            broker.apply(large_template(f"large-{number}"))
            confirmed.add(f"large-{number}")

    keeper, broker.process = broker.process, None
    assert keeper.wait(DEADLINE) == -signal.SIGABRT
    assert "chit: out of memory\n  hint: check the memory limits\n" in broker.log()
    broker.chit("audit", "verify")
    broker.start()
    assert confirmed and confirmed <= {row["name"] for row in broker.json("template", "list")}
