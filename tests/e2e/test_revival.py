"""What `chit run` does when the broker goes while its command runs."""

import contextlib
import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import scratch
from harness.agent import Agent
from harness.sandbox import USERS, signal_keeper, stock
from harness.terminal import Terminal


def starts(broker):
    return len(broker.records("broker.start"))


@pytest.fixture
def on_demand(make_broker, forge):
    return stock(make_broker(start=False).on_demand(), forge)


@pytest.mark.parametrize("uid", USERS)
def test_a_broker_that_was_started_on_demand_is_brought_back(make_broker, forge, uid):
    broker = stock(make_broker(start=False, uid=uid).on_demand(), forge)
    with Agent(broker) as first, Agent(broker) as second:
        for number in signal.SIGKILL, signal.SIGTERM, signal.SIGKILL:
            signal_keeper(broker, number)
            assert (first.ask(), second.ask()) == ("ok", "ok")
        first.finish()
        second.finish()
    assert "started again" in first.said + second.said and "3 uses" in first.said
    assert starts(broker) == 4 and broker.listening()


def test_it_is_brought_back_with_the_key_of_that_moment(on_demand):
    with Agent(on_demand) as agent:
        on_demand.chit("key", "rotate", "slot", "--key-file", on_demand.dir / "new.key")
        signal_keeper(on_demand)
        assert agent.ask() == "ok"


def test_a_missing_key_is_reported_with_no_request_made(on_demand):
    with Agent(on_demand) as agent:
        away = on_demand.key_file.rename(on_demand.dir / "away")
        signal_keeper(on_demand)
        agent.wait_to_hear("hint: ")
        assert "cannot be started again" in agent.said and str(on_demand.key_file) in agent.said
        away.rename(on_demand.key_file)
        on_demand.chit("task", "list")
        agent.wait_to_hear("the broker is back")
        assert agent.ask() == "ok"


def test_the_passphrase_is_never_asked_for_on_the_agents_terminal(on_demand):
    config = on_demand.home / "config.json"
    whole = json.loads(config.read_text())
    config.write_text(json.dumps({key: whole[key] for key in whole if key != "key_file"}))
    script = 'echo ready; read line; echo "the agent read $line"'
    with Terminal(on_demand, "run", "--", "sh", "-c", script, cwd=scratch()) as terminal:
        terminal.answer("ready", "")
        signal_keeper(on_demand)
        terminal.answer("type the passphrase there\r\n", "these keys\n")
        assert terminal.finish() == 0
    assert "the agent read these keys" in terminal.shown and "Passphrase" not in terminal.shown
    assert starts(on_demand) == 1


def test_a_broker_that_was_stopped_stays_stopped(on_demand, tmp_path):
    with Agent(on_demand) as agent:
        on_demand.chit("backup", tmp_path / "backup")
        on_demand.chit("stop")
        agent.wait_to_hear("the broker was stopped")
        assert starts(on_demand) == 1
        on_demand.chit("restore", tmp_path / "backup", "--force")
        on_demand.chit("task", "list")
        assert "503" in agent.ask()  # a restore ends every task


def test_a_broker_that_had_flags_is_not_started_without_them(broker, forge):
    with Agent(stock(broker, forge)) as agent:
        broker.kill()
        agent.wait_to_hear("run `chit serve` again")
        assert starts(broker) == 1
        broker.start()
        assert agent.ask() == "ok"


@contextlib.contextmanager
def as_service(broker):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(broker.dir / "notify"))
        yield lambda: broker.start("env", f"NOTIFY_SOCKET={broker.dir}/notify")


def test_systemd_is_left_to_restart_its_broker(make_broker, forge):
    broker = make_broker(start=False)
    with as_service(broker) as start, Agent(stock(start(), forge)) as agent:
        broker.kill()
        with ThreadPoolExecutor() as pool:
            agent.wait_to_hear("systemctl status chit")
            listed = pool.submit(broker.json, "task", "list")
            time.sleep(0.5)  # in which the command would have started a broker of its own
            start()
            assert [row["id"] for row in listed.result()] == [agent.task]
        assert agent.ask() == "ok"
        assert broker.json("status")["pid"] == broker.pid and starts(broker) == 2
