"""Random agents and admins at once, on a disk that fails now and then.

The choices are seeded, but their interleaving is not. CHIT_STRESS_STEPS makes it run longer."""

import contextlib
import http.client
import itertools
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from harness import Task, UnixConnection, wait_for
from harness.client import TunnelRefused
from harness.disk import FailingDisk, wait_until_ready
from harness.issuer import Issuer, minting_template
from harness.scopes import API, API_KEY, api_template, with_api

STEPS = int(os.environ.get("CHIT_STRESS_STEPS", 60))
SEED = int(os.environ.get("CHIT_STRESS_SEED", 1))
AGENTS, ROOTS, FEW = 8, 3, 5
BROKEN = (OSError, http.client.HTTPException, TunnelRefused)
BRIEF = {"ttl": "1s"}
TEMPLATES = [
    api_template("plain", "/plain/**", **BRIEF),
    api_template("few", "/few/**", max_uses=FEW),
    api_template("once", "/once/**", approval="grant"),
    api_template("each", "/each/**", approval="use"),
    minting_template("minted", "/minted/**", follow=["https://cdn.test"], **BRIEF),
    minting_template("direct", "/direct/**", delivery="direct", unenforced=["paths", "ttl"]),
]
ASKED = minting_template("item", "/item/${id}/**", params={"id": {"match": "*"}})
NAMES = [template["name"] for template in TEMPLATES]


def call(socket, method, target, body=None):
    with UnixConnection(socket) as connection:
        reply = connection.call(method, target, body)
    assert reply.status != 500, reply
    return reply


class Crowd:
    """Each public method is one thing that somebody may do. What clients are told is kept."""

    def __init__(self, broker, disk):
        self.broker, self.disk, self.numbers = broker, disk, itertools.count()
        self.roots = [self._task() for _ in range(ROOTS)]
        self.tasks, self.leases, self.dead = list(self.roots), [], []

    def _admin(self, method, target, body=None):
        return call(self.broker.admin_socket, method, target, body)

    def _task(self):
        order = {"grants": NAMES, "ask": ["item"], "rate": 10000}
        reply = self._admin("POST", "/v1/tasks", order)
        return Task(self.broker, reply.json) if reply.status == 201 else None

    def _pick(self, rng):
        return rng.choice(self.roots + self.tasks[-3:])

    def _path(self, rng):
        return f"/{rng.choice(NAMES + ['item/1', 'nowhere'])}/{next(self.numbers)}"

    def use(self, rng):
        self._pick(rng).get(API + self._path(rng))

    def use_token(self, rng):
        for task, lease in self.leases[-rng.randint(1, 5) :][:1]:
            task.get(f"{API}/{lease['template']}/{next(self.numbers)}", token=lease["token"])

    def follow(self, rng):
        task = self._pick(rng)
        if url := task.get(f"{API}/minted/moved/{next(self.numbers)}").headers["Location"]:
            task.get(url)

    def hang_up(self, rng):
        with self._pick(rng).connect("api.test") as connection:
            connection.request("GET", self._path(rng))
            time.sleep(rng.uniform(0, 0.01))

    def issue(self, rng):
        task, body = self._pick(rng), {"grant": rng.choice(NAMES + ["item:id=1", "item:id=2"])}
        if rng.random() < 0.6:
            body["ttl"] = rng.choice(["1ms", "20ms", "1m"])
        reply = call(
            task.socket, "POST", "/v1/leases" if "ttl" in body else "/v1/credentials", body
        )
        if reply.status in (200, 201):
            self.leases.append((task, reply.json))

    def give_back(self, rng):
        for task, lease in self.leases[-rng.randint(1, 5) :][:1]:
            if call(task.socket, "DELETE", f"/v1/leases/{lease['id']}").status == 200:
                self.dead.append(lease["id"])

    def delegate(self, rng):
        task = self._pick(rng)
        order = {"grants": rng.sample(NAMES, 4), "ttl": rng.choice(["50ms", "1s", "1m"])}
        reply = call(task.socket, "POST", "/v1/subtasks", order)
        if reply.status == 201:
            self.tasks.append(
                Task(self.broker, {**reply.json, "dir": task.dir / reply.json["dir"]})
            )

    def end_subtask(self, rng):
        call(self._pick(rng).socket, "DELETE", f"/v1/subtasks/{self._pick(rng).id}")

    def answer(self, rng):
        for approval in self._admin("GET", "/v1/approvals").json:
            self._admin("POST", f"/v1/approvals/{approval['id']}/{rng.choice(['allow', 'deny'])}")

    def suspend(self, rng):
        grant = rng.choice(rng.choice(self.roots).info["grants"])["id"]
        self._admin("DELETE", f"/v1/grants/{grant}")
        self._admin("POST", f"/v1/grants/{grant}/resume")

    def add_grant(self, rng):
        self._admin("POST", f"/v1/tasks/{self._pick(rng).id}/grants", {"grant": "item:id=1"})

    def replace_task(self, rng):
        if task := self._task():
            at = rng.randrange(ROOTS)
            old, self.roots[at] = self.roots[at], task
            assert self._admin("DELETE", f"/v1/tasks/{old.id}").status == 200

    def kill_gateway(self, rng):
        for pid in self.broker.gateways()[-1:]:
            os.kill(pid, signal.SIGKILL)

    def fail_disk(self, rng):
        self.disk.fail_from(rng.randint(1, 30), lasting=rng.random() < 0.5)
        time.sleep(rng.uniform(0, 0.05))
        self.disk.mend()

    def act(self, seed):
        often = [self.use] * 3 + [self.issue] * 2 + [self.use_token, self.follow, self.answer]
        often += [self.hang_up, self.give_back]
        seldom = [self.delegate, self.end_subtask, self.suspend, self.add_grant, self.fail_disk]
        deeds = often * 3 + seldom * 2 + [self.replace_task, self.kill_gateway]
        rng = random.Random(seed)
        for _ in range(STEPS):
            with contextlib.suppress(*BROKEN):
                rng.choice(deeds)(rng)


def check_story(records):
    """Each record is about something that was begun before it, and had not ended."""
    tasks, grants, leases, uses, approvals, suspended = {}, {}, {}, set(), {}, set()
    spent = Counter()
    for record in records:
        event, task, lease = record["event"], record.get("task"), record.get("lease")
        if event == "task.create":
            assert record.get("parent", task) in {task, *tasks}, record
            tasks[task] = tasks.get(record.get("parent"), task)
            grants.update({grant["id"]: task for grant in record["grants"]})
        elif task and not event.startswith("credential."):
            assert task in tasks, record
        if event in ("issue", "use"):
            assert grants[record["grant"]] == task and record["grant"] not in suspended, record
            assert record["template"] != "once" or record.get("approval"), record
        if event == "task.end":
            del tasks[task]
        elif event == "grant.add":
            grants[record["grant"]] = task
        elif event in ("grant.revoke", "grant.resume"):
            assert (record["grant"] in suspended) == (event == "grant.resume"), record
            suspended ^= {record["grant"]}
        elif event == "issue":
            assert lease == f"l-{record['seq']}", record
            leases[lease] = record["grant"]
        elif event in ("revoke", "expire"):
            assert leases.pop(lease, None) == record["grant"], record
        elif event == "use":
            assert leases.get(lease) == record["grant"], record
            uses.add(record["seq"])
            spent[tasks[task]] += record["template"] == "few"
            if record["template"] == "each":
                assert approvals.pop(record["approval"]) == "approval.allow", record
        elif event == "result":
            uses.remove(record["use"])
        elif event.startswith("approval."):
            before = None if event == "approval.request" else "approval.request"
            assert approvals.get(record["approval"]) == before, record
            approvals[record["approval"]] = event
    assert not tasks and not leases and not uses and max(spent.values(), default=0) <= FEW
    assert "approval.request" not in approvals.values()


def test_any_interleaving_leaves_a_consistent_story(make_broker, origin, tmp_path):
    disk, issuer, upstream = FailingDisk(tmp_path), Issuer(origin), random.Random(SEED)
    broker = make_broker(start=False, config={"approval_timeout": "150ms"}).start(*disk.wrapper)
    issuer.add_secret(broker)
    with_api(broker, *TEMPLATES, ASKED)

    def dawdle(request):
        time.sleep(upstream.uniform(0, 0.03))
        return upstream.random() < 0.2 and (400, {}, {"error": "invalid_client"})

    issuer.before = dawdle
    origin.route("/minted/moved/*", lambda r: (302, {"Location": f"https://cdn.test{r.path}c"}, ""))
    crowd = Crowd(broker, disk)
    with ThreadPoolExecutor(AGENTS) as pool:
        list(pool.map(crowd.act, range(SEED * AGENTS, (SEED + 1) * AGENTS)))

    assert broker.process.poll() is None, broker.log()[-6000:]
    wait_until_ready(broker)
    assert not set(crowd.dead) & {lease["id"] for lease in broker.api("GET", "/v1/leases").json}
    broker.api("DELETE", "/v1/tasks?all=true")
    wait_for(lambda: not broker.api("GET", "/v1/status").json["usable"], "the revocations")
    assert not issuer.live
    broker.stop()

    records = broker.records()
    check_story(records)
    issued = {r["lease"]: r["task"] for r in records if r["event"] == "issue"}
    assert all(issued[lease["id"]] == task.id for task, lease in crowd.leases)
    used = {r["action"]["path"] for r in records if r["event"] == "use"}
    assert {r.path for r in origin.requests if not r.path.startswith("/oauth/")} <= used
    assert used and API_KEY not in broker.log() and "minted-token" not in broker.log()
    print(Counter(record["event"] for record in records))
