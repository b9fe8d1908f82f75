"""What one task's bad manners cost another."""

import contextlib
import threading

import peers
from harness import spawn, wait_for
from harness.client import connect_unix
from measure import in_turn, load, load_command
from rows_proxy import at
from subject import Chit

CONNECTIONS = 200
READERS = 32


@contextlib.contextmanager
def quiet(chit, task):
    yield


@contextlib.contextmanager
def floods(chit, task):
    side = at(chit.proxy(task), "/small")
    with spawn(*load_command(side, 32, 600), env=side.env) as client:
        yield
        assert client.poll() is None, f"the flood stopped: {client.stderr.read()}"


@contextlib.contextmanager
def floods_past_its_burst(chit, task):
    with floods(chit, task):
        wait_for(lambda: chit.broker.api("GET", f"/v1/tasks/{task.id}").json["refusals"], "a 429")
        yield


@contextlib.contextmanager
def holds_connections(chit, task):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(connect_unix(task.socket)) for _ in range(CONNECTIONS)]


@contextlib.contextmanager
def sends_slowly(chit, task):
    done = threading.Event()

    def drip(sockets):
        data = b"GET /v1/grants HTTP/1.1\r\nX-Slow: "
        while not done.wait(0.05):
            for sock in sockets:
                with contextlib.suppress(OSError):  # the gateway may turn it away
                    sock.send(data)
            data = b"x"

    with holds_connections(chit, task) as sockets:
        thread = threading.Thread(target=drip, args=[sockets])
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


@contextlib.contextmanager
def never_reads(chit, task):
    with contextlib.ExitStack() as stack:
        for _ in range(READERS):
            stack.enter_context(task.connect("api.test")).request("GET", "/large")
        yield


def neighbours(bench, stack):
    """A task's p99 while another, at the default rate, misbehaves"""
    origin = peers.FileOrigin(stack, bench.ca)
    with (origin.dir / "large").open("wb") as large:
        large.truncate(1 << 30)
    chit = Chit(stack, bench.ca, origin)
    victim = at(chit.proxy(), "/small")

    def p99(manner):
        task = chit.broker.task("bench")
        with manner(chit, task):
            result = load(victim, 1, 2 * bench.seconds)
        task.end()
        return result["p99"] * 1e3

    manners = quiet, floods, floods_past_its_burst, holds_connections, sends_slowly, never_reads
    alone, *disturbed = in_turn(manners, bench.repeats, p99)
    for manner, figure in zip(manners[1:], disturbed):
        measure = f"p99 ms while another task {manner.__name__.replace('_', ' ')}"
        bench.report.compare(measure, figure, "quiet", alone, at_most=3)
