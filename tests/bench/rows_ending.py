"""Ending access in an incident, when there is a great deal of it."""

import time

from harness import Origin, wait_for
from harness.crowd import create_tasks, mint_tokens, with_issuer
from subject import Chit

TOKENS_PER_TASK = 50


def ending(bench, stack):
    """Ending, and restarting with, 4,000 tokens or tasks, beside a quarter as many"""
    origin = stack.enter_context(Origin(bench.ca))
    broker = Chit(stack, bench.ca, origin).broker
    issuer = with_issuer(broker, origin)

    def seconds(action):
        started = time.perf_counter()
        action()
        return time.perf_counter() - started

    def revoke_all():
        broker.chit("task", "end", "--secret", "client")
        wait_for(lambda: not issuer.live, "the revocations", timeout=600)

    def times(count):
        mint_tokens(broker, count // TOKENS_PER_TASK, TOKENS_PER_TASK)
        revoking = seconds(revoke_all)
        create_tasks(broker, count, "bench")
        return {
            "`task end --secret` until {:,} tokens are dead": revoking,
            "A restart with {:,} tasks": seconds(broker.restart),
            "`task end --all` of {:,} tasks": seconds(lambda: broker.chit("task", "end", "--all")),
        }

    count = bench.size(4000, 200)
    few, many = times(count // 4), times(count)
    for name in many:
        measure = f"{name.format(count)}, seconds"
        bench.report.compare(measure, many[name], "a quarter", few[name], at_most=6)
