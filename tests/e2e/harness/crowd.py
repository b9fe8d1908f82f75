"""Many tasks, and many minted tokens, made quickly."""

from .broker import Task
from .client import UnixConnection
from .issuer import Issuer, minting_template


def create_tasks(broker, count, *grants):
    with UnixConnection(broker.admin_socket) as admin:
        replies = [admin.call("POST", "/v1/tasks", {"grants": grants}) for _ in range(count)]
    assert {reply.status for reply in replies} == {201}, replies[-1]
    return [Task(broker, reply.json) for reply in replies]


def with_issuer(broker, origin):
    """Adds the secret `client` and the template `direct`, each of whose leases mints a token."""
    issuer = Issuer(origin)
    issuer.add_secret(broker)
    broker.apply(minting_template("direct", delivery="direct", unenforced=["paths", "ttl"]))
    return issuer


def mint_tokens(broker, tasks, each):
    """Makes that many tasks, with `each` live upstream tokens."""
    for task in (made := create_tasks(broker, tasks, "direct")):
        with task.connect() as connection:
            for _ in range(each):
                assert (reply := connection.call("POST", "/v1/leases", {})).status == 201, reply
    return made
