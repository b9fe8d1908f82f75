"""Kills, failing writes and a full disk: what was promised before them still holds after."""

import contextlib
import http.client
import itertools
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Task, UnixConnection, wait_for
from harness.client import TunnelRefused
from harness.disk import FailingDisk, SmallDisk, first_refusal, wait_until_ready
from harness.process import DEADLINE
from harness.vault import TEMPLATE, assert_serves, stock

KILL_ROUNDS = int(os.environ.get("CHIT_KILL_ROUNDS", 10))
KILL_SEED = int(os.environ.get("CHIT_KILL_SEED", 1))
BROKEN = (OSError, http.client.HTTPException, TunnelRefused)


class Ledger:
    """What clients were told, to be held against the broker afterwards."""

    def __init__(self, broker, origin):
        self.broker, self.origin = broker, origin
        self.issued = {}  # lease id: task id
        self.dead = []  # (task, lease) whose end was acknowledged
        self.live = []  # (task, lease) whose end nobody asked for
        self.ended = []  # tasks
        self.numbers = itertools.count()

    def issue(self, task, connection):
        reply = connection.call("POST", "/v1/leases", {})
        if reply.status != 201:
            return None
        self.issued[reply.json["id"]] = task.id
        return reply.json

    def check_records(self):
        self.broker.chit("audit", "verify")
        records = self.broker.records()
        issues = {r["lease"]: r["task"] for r in records if r["event"] == "issue"}
        assert self.issued.items() <= issues.items()
        uses = {r["action"]["path"] for r in records if r["event"] == "use"}
        assert {request.path for request in self.origin.requests} <= uses

    def check_access(self):
        """Checks, and forgets, what has ended or stayed since the last call."""
        alive = {lease["id"] for lease in self.broker.api("GET", "/v1/leases").json}
        assert not alive & {lease["id"] for _, lease in self.dead}
        assert alive >= {lease["id"] for _, lease in self.live}
        for pairs, statuses in (self.dead, (401, 403)), (self.live, (200,)):
            for task, lease in pairs[-2:]:
                if task.dir.exists():
                    reply = task.get(f"https://api.test/{next(self.numbers)}", token=lease["token"])
                    assert reply.status in statuses, reply
        tasks = {task["id"] for task in self.broker.api("GET", "/v1/tasks").json}
        assert not any(task.id in tasks or task.dir.exists() for task in self.ended)
        self.dead, self.live, self.ended = [], [], []


class Load(Ledger):
    """Clients that work until the broker goes away."""

    def issue_and_return(self, task, chance):
        with task.connect() as connection:
            while lease := self.issue(task, connection):
                if chance.random() < 0.5:
                    self.live.append((task, lease))
                elif connection.call("DELETE", f"/v1/leases/{lease['id']}").status == 200:
                    self.dead.append((task, lease))

    def use(self, task, chance):
        with task.connect("api.test") as connection:
            while connection.call("GET", f"/{next(self.numbers)}").status == 200:
                pass

    def revoke_and_end(self, _, chance):
        with UnixConnection(self.broker.admin_socket) as admin:
            while (reply := admin.call("POST", "/v1/tasks", {"grants": ["api"]})).status == 201:
                task = Task(self.broker, reply.json)
                with task.connect() as connection:
                    lease = self.issue(task, connection)
                whole = chance.random() < 0.5
                target = f"/v1/tasks/{task.id}" if whole else f"/v1/leases/{lease and lease['id']}"
                if lease and admin.call("DELETE", target).status == 200:
                    self.dead.append((task, lease))
                    self.ended += [task] * whole

    def rotate(self, _, chance):
        with UnixConnection(self.broker.admin_socket) as admin:
            while True:
                body = {"key": chance.choice(["data", "signing"])}
                assert admin.call("POST", "/v1/keys/rotate", body).status == 200
                time.sleep(chance.uniform(0, 0.03))

    def run_until_killed(self, task, chance):
        def work(client, seed):
            with contextlib.suppress(*BROKEN):
                client(task, random.Random(seed))

        clients = [self.issue_and_return, self.use] * 2 + [self.revoke_and_end, self.rotate]
        issued, seen = len(self.issued), len(self.origin.requests)
        with ThreadPoolExecutor(len(clients)) as pool:
            running = [pool.submit(work, client, chance.random()) for client in clients]
            try:
                wait_for(lambda: len(self.issued) > issued and len(self.origin.requests) > seen)
                time.sleep(chance.uniform(0, 0.2))
            finally:
                self.broker.kill()
        for client in running:
            client.result()


def test_sigkill_under_load_breaks_no_promise(broker, origin):
    chance, load = random.Random(KILL_SEED), Load(stock(broker), origin)
    checked = 0
    for _ in range(KILL_ROUNDS):
        load.run_until_killed(broker.task("api", rate=100000), chance)
        broker.start()
        load.check_records()
        checked += len(load.dead)
        load.check_access()
        assert broker.api("DELETE", "/v1/tasks?all=true").status == 200
    assert checked > 0
    print(f"{len(load.issued)} tokens, {len(origin.requests)} requests, {checked} revocations")


def test_nothing_is_released_when_a_write_or_sync_fails(make_broker, origin, tmp_path):
    disk, broker = FailingDisk(tmp_path), make_broker(start=False)
    task = stock(broker.start(*disk.wrapper)).task("api")
    ledger, refused = Ledger(broker, origin), 0

    def issue(connection):
        reply = connection.call("POST", "/v1/leases", {})
        if reply.status == 201:
            ledger.issued[reply.json["id"]] = task.id
        return reply

    def use(connection):
        path = f"/{next(ledger.numbers)}"
        reply = connection.call("GET", path)
        assert (reply.status == 200) == any(request.path == path for request in origin.requests)
        return reply

    for request, connection in (issue, task.connect()), (use, task.connect("api.test")):
        for operation in itertools.count(1):
            # This commits what is waiting, so the count starts at the request's own writes.
            wait_for(lambda: broker.api("POST", "/v1/audit/checkpoint").status < 300)
            disk.fail_from(operation)
            with connection:
                reply = request(connection)
            disk.mend()
            if reply.status < 300:
                break
            assert (reply.status, reply.error) == (503, "cannot_record"), reply
            assert "chit_v1" not in reply.text
            refused += 1
        assert operation > 5
    wait_until_ready(broker)
    leases = broker.api("GET", "/v1/leases").json
    assert len(leases) == len(broker.records("issue")) == 2  # one asked for, one automatic
    broker.kill()
    broker.start()
    ledger.check_records()
    print(f"{refused} requests refused")


@pytest.fixture
def small_disk(make_broker):
    broker = stock(make_broker())
    broker.stop()
    with contextlib.closing(SmallDisk(broker)) as disk:
        broker.start(*disk.enter)
        yield disk


def test_full_disk_refuses_access_but_ends_it_and_recovers(small_disk, origin):
    broker, staying, ending = small_disk.broker, small_disk.task(), small_disk.task()
    token = staying.lease()["token"]
    ending.lease()
    small_disk.fill()

    for reply in first_refusal(staying), staying.get("https://api.test/unseen", token=token):
        assert (reply.status, reply.error) == (503, "cannot_record"), reply
        assert "disk is full" in reply.text
    assert origin.requests == []
    assert "disk is full" in small_disk.chit("status", check=1).stdout
    small_disk.chit("task", "end", ending.id)
    assert not ending.dir.exists()

    small_disk.free()
    wait_until_ready(broker)
    assert_serves(staying, origin, token)
    assert '"task.end"' in small_disk.chit("audit", "log", "--json", "--task", ending.id).stdout


def test_what_ended_on_a_full_disk_stays_ended_after_a_kill(small_disk, origin):
    broker = small_disk.broker
    staying, ending, revoked = (small_disk.task() for _ in range(3))
    lease, token = revoked.lease(), staying.lease()["token"]
    small_disk.fill()
    assert first_refusal(ending).status == 503
    ending.end()
    small_disk.fill()
    assert broker.api("DELETE", f"/v1/leases/{lease['id']}").status == 200
    assert revoked.get("https://api.test/", token=lease["token"]).status != 200
    broker.kill()

    small_disk.free()
    broker.start(*small_disk.enter)
    assert ending.id not in [task["id"] for task in broker.api("GET", "/v1/tasks").json]
    assert lease["id"] not in [each["id"] for each in broker.api("GET", "/v1/leases").json]
    assert origin.requests == []
    assert_serves(staying, origin, token)


def test_lease_given_back_on_a_full_disk_stays_dead_after_a_kill(small_disk):
    broker, task = small_disk.broker, small_disk.task()
    lease = task.lease()["id"]
    small_disk.fill()
    first_refusal(task)
    assert task.api("DELETE", f"/v1/leases/{lease}").status == 200
    broker.kill()
    small_disk.free()
    broker.start(*small_disk.enter)
    assert lease not in [each["id"] for each in broker.api("GET", "/v1/leases").json]


def test_max_uses_holds_across_a_kill(broker, origin):
    stock(broker).apply({**TEMPLATE, "max_uses": 3})
    task = broker.task("api")
    for _ in range(3):
        assert_serves(task, origin)
        broker.kill()
        broker.start()
    assert task.get("https://api.test/").error == "uses_spent"


class Held:
    """A route whose replies wait until the test lets them go."""

    def __init__(self, origin):
        self.arrived, self.release = threading.Semaphore(0), threading.Event()
        self.pool = ThreadPoolExecutor()
        origin.route("/held", self._reply)

    def _reply(self, _):
        self.arrived.release()
        self.release.wait(DEADLINE)
        return 200, {}, "late"

    def start(self, task):
        reply = self.pool.submit(task.get, "https://api.test/held")
        assert self.arrived.acquire(timeout=DEADLINE)
        return reply


@pytest.fixture
def held(origin):
    route = Held(origin)
    yield route
    route.release.set()
    route.pool.shutdown()


def test_killed_gateway_touches_only_its_own_task(broker, origin, held):
    victim, bystander = stock(broker).task("api"), broker.task("api")
    token = victim.lease()["token"]
    cut = held.start(victim)
    (gateway,) = broker.gateways()
    spared = held.start(bystander)
    os.kill(gateway, signal.SIGKILL)
    with pytest.raises(BROKEN):
        cut.result(DEADLINE)
    held.release.set()
    assert spared.result(DEADLINE).text == "late"
    assert_serves(victim, origin, token)
    assert "error" in broker.wait_records("result", 2, task=victim.id)[0]


def test_second_broker_on_the_same_state_is_refused(broker, origin, tmp_path):
    task = stock(broker).task("api")
    for runtime_dir in broker.runtime_dir, tmp_path:
        said = broker.chit("serve", env={"CHIT_RUNTIME_DIR": runtime_dir}, check=1).stderr
        assert "already running" in said
    assert broker.json("status")["pid"] == broker.pid
    assert_serves(task, origin)


def test_sigterm_drains_and_writes_a_checkpoint(broker, held):
    reply = held.start(stock(broker).task("api"))
    broker.process.terminate()
    wait_for(lambda: "broker.stopping" in broker.log())
    held.release.set()
    assert reply.result(DEADLINE).text == "late"
    assert broker.process.wait(DEADLINE) == 0
    records = broker.records()
    result, stop = [record for record in records if record["event"] != "checkpoint"][-2:]
    assert (result["event"], result["status"], stop["event"]) == ("result", 200, "broker.stop")
    assert records[-1]["event"] == "checkpoint" and records[-1]["signature"] in broker.log()


def test_no_task_or_token_survives_a_reboot(broker, tmp_path):
    task = stock(broker).task("api")
    lease = task.lease()
    broker.kill()
    (tmp_path / "boot_id").write_text("00000000-0000-4000-8000-000000000000\n")
    script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id; exec "$@"'
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    broker.start("unshare", "--mount", *as_root, "sh", "-ec", script, tmp_path / "boot_id")
    assert broker.json("task", "list") == [] and not task.dir.exists()
    assert task.records("task.end")[0]["reason"] == "the machine restarted"
    assert task.records("revoke", lease=lease["id"])
