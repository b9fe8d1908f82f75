"""How the cost of a request grows with its size."""

import time

from harness import Origin
from harness.proxy import SECRET
from harness.sizes import API, GROWING, TEMPLATE
from measure import in_turn, memory
from report import number
from subject import UNLIMITED, Chit


def growth(bench, stack):
    """A request at each limit, beside one of a tenth that size"""
    origin = stack.enter_context(Origin(bench.ca))
    for what, request_of, limit in GROWING:
        broker = Chit(stack, bench.ca, origin).broker
        broker.add_secret("api", SECRET, API)
        broker.apply(TEMPLATE)
        connection = stack.enter_context(broker.task("sizes", rate=UNLIMITED).connect("api.test"))

        def milliseconds(request):
            started = time.perf_counter()
            reply = connection.call(**request)
            assert reply.text == "ok", reply
            return (time.perf_counter() - started) * 1e3

        requests = request_of(limit // 10), request_of(limit)
        tenth, whole = in_turn(requests, 3 * bench.repeats, milliseconds)
        keeper, gateway = (memory(pid, "VmHWM") for pid in (broker.pid, *broker.gateways()))
        bench.report.note(
            f"{what}: keeper {number(keeper)} MiB, gateway {number(gateway)} MiB at most"
        )
        bench.report.compare(f"ms for {limit:,} {what}", whole, "a tenth", tenth, at_most=15)
