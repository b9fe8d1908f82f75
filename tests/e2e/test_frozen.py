"""No command waits for ever on a frozen keeper, and none gives up on one that is only slow."""

import contextlib
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.agent import Agent
from harness.sandbox import stock


@contextlib.contextmanager
def frozen(broker):
    os.kill(broker.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(broker.pid, signal.SIGCONT)


def fill_listen_queue(path):
    """A connection stays in the queue after its client has closed it."""
    with pytest.raises(BlockingIOError):
        while True:
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as one:
                one.connect(str(path))


@pytest.mark.release_only
def test_every_command_gives_up(make_broker, forge):
    """All at once, since each takes its whole limit."""
    broker, crowded = stock(make_broker(), forge), make_broker()
    script = "echo $CHIT_TASK; read _; curl -s -m 1 https://api.test/v1/a; true"
    with Agent(broker, script) as agent, frozen(broker), frozen(crowded):
        fill_listen_queue(crowded.admin_socket)
        fill_listen_queue(broker.runtime_dir / "tasks" / agent.task / "broker.sock")
        with ThreadPoolExecutor(32) as pool:
            lines = ["status", "doctor", "stop", "serve", "task list", "task end --all"]
            given_up = {
                (one, line): pool.submit(one.chit, *line.split(), check=1)
                for one in (broker, crowded)
                for line in lines
            }
            verified = pool.submit(broker.chit, "audit", "verify")
            agent.finish()
    assert "has not answered for 8s" in agent.said and "has no summary" in agent.said
    for (one, line), command in given_up.items():
        said = command.result().stdout + command.result().stderr
        assert "has not answered for" in said and "not running" not in said, line
        assert f"kill -CONT {broker.pid}" in said if one is broker else "kill -CONT" in said
        assert line != "status" or "for 8s" in said
    assert "OK" in verified.result().stdout


@pytest.mark.long
def test_a_slow_call_is_waited_for_while_the_broker_answers_others(broker, origin):
    def slowly(_):
        time.sleep(24)
        return 200, {}, {"access_token": "a-token-that-took-long", "expires_in": 3600}

    origin.route("/token", slowly)
    settings = {"kind": "oauth2", "token_url": "https://api.test/token", "client_id": "me"}
    broker.add_secret("slow", "a-client-secret", "https://api.test", **settings)
    broker.chit("secret", "test", "slow")
