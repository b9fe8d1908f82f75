"""A person who refuses whatever waits for approval."""

from concurrent.futures import ThreadPoolExecutor

from .process import wait_for


def refused_approval(broker, send):
    """Calls `send`, which must wait for an approval. Denies that, and returns it."""
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(send)
        waiting = wait_for(lambda: broker.api("GET", "/v1/approvals").json or reply.done())
        assert waiting is not True, f"nobody was asked: {reply.result()}"
        broker.chit("approval", "deny", waiting[0]["id"])
        assert reply.result().status == 403
        return waiting[0]
