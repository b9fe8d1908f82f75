"""The commands of chit-shim, and the task's directory in sandboxes other than `chit run`."""

import base64
import hashlib
import json
import os
import signal
import socket
import subprocess
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import need, program, run, scratch, spawn, wait_for
from harness.sandbox import converse, stock, variables

ASKABLE = {
    "name": "bucket",
    "origin": "https://cdn.test",
    "params": {"dir": {"match": "*"}},
    "allow": [{"http": "GET", "path": "/${dir}/**"}],
    "env": "BUCKET_KEY",
}
MCP_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


@pytest.fixture(scope="module")
def host(make_shared_broker, forge):
    broker = stock(make_shared_broker(), forge)
    broker.apply(ASKABLE)
    return broker


def start_shim(task, *args):
    env = {"CHIT_SOCKET": task.socket}
    return spawn(program("chit-shim"), *args, env=env, stdin=subprocess.PIPE)


def test_token_is_recorded_works_and_can_be_given_back(host):
    task = host.task("api", "other")
    token = task.shim("token", "api", "--ttl", "90s", "--reason", "to read").stdout.rstrip("\n")
    assert task.records("issue")[0]["reason"] == "to read"
    assert task.get("https://api.test/v1/a", token=token).status == 200
    assert "Gave back lease l-" in task.shim("revoke", input=token + "\r\n").stdout
    assert task.get("https://api.test/v1/a", token=token).status == 401
    lease = json.loads(task.shim("token", "api", "--json").stdout)
    task.shim("revoke", lease["id"])
    assert task.get("https://api.test/v1/a", token=lease["token"]).status == 401
    for bad in (["token", "push"], ["token", "api", "--ttl", "soon"], ["revoke", "../grants x"]):
        failed = task.shim(*bad, check=1)
        assert failed.stdout == "" and "hint:" in failed.stderr
    task.shim("revoke", check=2)


def test_token_waits_for_approval(host):
    task = host.task("api", ask=["bucket"])
    with start_shim(task, "token", "bucket:dir=logs", "--reason", "to debug") as shim:
        approval = shim.stderr.readline().split()[-1]
        host.chit("approval", "allow", approval)
        token = shim.communicate()[0].strip()
    assert task.get("https://cdn.test/logs/1", token=token).status == 200


def test_grants_and_why_speak_plain_words(host):
    task = host.task("api", "push:repo=acme/app", ask=["bucket"], ttl="30m")
    words = task.shim("grants").stdout
    for part in (f"Task {task.id} ends in 2", "Read the test API", "may not: ", "/v1/admin/**"):
        assert part in words
    assert "refs/heads/agent/**" in words and "chit-shim token bucket:dir=<*> --reason" in words
    assert "Nothing has been refused" in task.shim("why").stdout
    task.get("https://api.test/v2/thing")
    why = task.shim("why").stdout
    assert "out_of_scope" in why and "/v2/thing" in why and "Next step: " in why


def test_an_ended_task_is_named_at_once(host):
    task = host.task("api")
    script = "echo $HTTPS_PROXY; read _; curl -s http://api.test/; echo"
    with start_shim(task, "exec", "--shared-network", "sh", "-c", script) as shim:
        shim.stdout.readline()
        task.end()
        assert "it has ended" in json.loads(converse(shim))["message"]
    assert "it has ended" in task.shim("grants", check=1).stderr


def test_exec_sets_up_the_tools(host):
    task = host.task("api", "push:repo=acme/app", ask=["bucket"])
    inherited = {"GIT_CONFIG_COUNT": 1, "GIT_CONFIG_KEY_0": "a.b", "GIT_CONFIG_VALUE_0": "kept"}
    env = variables(task.exec("env", env={"ALL_PROXY": "socks5://x", **inherited}).stdout)
    assert env["HTTPS_PROXY"] == env["https_proxy"] == env["http_proxy"]
    assert env["SSL_CERT_FILE"] == env["AWS_CA_BUNDLE"] == str(task.ca_file)
    assert env["API_KEY"] == env["BUCKET_KEY"] == env["AWS_ACCESS_KEY_ID"] == "chit_auto"
    assert "ALL_PROXY" not in env and not os.path.exists(env["CHIT_SCRATCH"])
    script = """git config a.b; command -v chit-shim
        for url in git@forge.test:a.git ssh://git@forge.test/a.git git@other.test:a.git
        do git ls-remote --get-url $url; done"""
    assert task.exec("sh", "-c", script, env=inherited).stdout.split() == [
        "kept",
        f"{task.dir}/chit-shim",
        *["https://forge.test/a.git"] * 2,
        "git@other.test:a.git",
    ]


def test_exec_passes_on_status_and_signals(host, tmp_path):
    task = host.task("api")
    task.exec("sh", "-c", "exit 42", check=42)
    assert "command not found" in task.exec("no-such-program", check=127).stderr
    task.exec(tmp_path, check=126)
    assert task.exec("sh", "-c", "yes | head -1").stderr == ""  # SIGPIPE is not left ignored
    with start_shim(task, "exec", "--shared-network", "sh", "-c", "echo up; read _") as shim:
        shim.stdout.readline()
        shim.terminate()
        assert shim.wait() == 128 + signal.SIGTERM


def test_exec_refuses_a_network_with_more_than_loopback(host):
    script = """chit-shim exec echo alone
        ip link add one type veth peer name two; ip link set one up
        chit-shim exec --shared-network echo told; chit-shim exec echo never"""
    env = {"CHIT_SOCKET": host.task("api").socket}
    done = run("unshare", "-rn", "sh", "-ec", script, env=env, check=1)
    assert done.stdout.split() == ["alone", "told"]
    assert "more than loopback (one)" in done.stderr and "--shared-network" in done.stderr


def test_forwarding_keeps_every_byte_when_both_sides_are_slow(host, origin, tmp_path):
    data = os.urandom(12 << 20)
    (tmp_path / "data").write_bytes(data)
    origin.route("/v1/mirror", lambda request: (200, {}, request.body))
    one = "curl -sS -T data https://api.test/v1/mirror | (sleep .2; sha256sum)"
    done = host.task("api").exec("sh", "-c", f"for n in 1 2 3; do {one} & done; wait", cwd=tmp_path)
    assert done.stdout.split()[::2] == [hashlib.sha256(data).hexdigest()] * 3


def test_forwarding_leaves_no_descriptor_behind(host):
    task = host.task("api")
    script = "echo $HTTPS_PROXY; read _"
    with start_shim(task, "exec", "--shared-network", "sh", "-c", script) as shim:
        port = urllib.parse.urlsplit(shim.stdout.readline().strip()).port

        def visit(number):
            with socket.create_connection(("127.0.0.1", port)) as client:
                if number % 2:  # the others hang up without a word
                    client.sendall(b"GET /v1/grants HTTP/1.1\r\nHost: chit\r\n\r\n")
                    assert client.recv(12) == b"HTTP/1.1 200"

        def descriptors():
            return len(os.listdir(f"/proc/{shim.pid}/fd"))

        visit(1)
        before = descriptors()
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(visit, range(240)))
        wait_for(lambda: descriptors() <= before, "the connections to close")


def test_credential_helpers_speak_each_tools_protocol(host):
    task = host.task("push:repo=acme/app")
    query = "protocol=https\nhost=forge.test\npath=acme/app.git\n\n"
    helper = ("-c", "credential.helper=!chit-shim git-credential", "-c", "credential.useHttpPath=1")
    filled = variables(task.exec("git", *helper, "credential", "fill", input=query).stdout)
    basic = base64.b64encode(f"{filled['username']}:{filled['password']}".encode()).decode()
    assert filled["password"].startswith("chit_v1_")
    assert task.shim("git-credential", "erase", input=query).stdout == ""
    assert task.shim("git-credential", "get", input=query.replace("app", "x")).stdout == ""
    url = "https://forge.test/acme/app.git/info/refs?service=git-upload-pack"
    task.get(url, headers={"Authorization": f"Basic {basic}"})
    assert task.records("use")[0]["lease"] == task.records("issue")[0]["lease"]

    aws = json.loads(task.shim("aws-credentials", "push").stdout)
    assert (aws["Version"], aws["AccessKeyId"][:8]) == (1, "chit_v1_") and aws["Expiration"]
    info = {"KUBERNETES_EXEC_INFO": '{"apiVersion": "client.authentication.k8s.io/v1beta1"}'}
    kube = json.loads(task.shim("kube-credential", "push", env=info).stdout)
    assert (kube["kind"], kube["apiVersion"][-7:]) == ("ExecCredential", "v1beta1")
    assert kube["status"]["token"].startswith("chit_v1_") and kube["status"]["expirationTimestamp"]
    assert task.shim("aws-credentials", check=1).stdout == ""


def mcp(task, *messages):
    lines = (one if isinstance(one, str) else json.dumps(one) for one in messages)
    output = task.shim("mcp", input="\n".join(lines)).stdout
    return [json.loads(line) for line in output.splitlines()]


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def test_mcp_negotiates_and_names_bad_messages(host):
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    future = {**MCP_META, "io.modelcontextprotocol/protocolVersion": "2099-01-01"}
    old, unknown, batch, *errors = mcp(
        host.task("api"),
        request("initialize", protocolVersion="2024-11-05"),
        notification,
        request("initialize", protocolVersion="1999-01-01"),
        [request("ping"), notification],
        "{",
        [],
        request("resources/list"),
        request("ping", _meta=MCP_META),
        request("tools/call", name="nothing"),
        request("server/discover"),
        request("tools/list", _meta=future),
    )
    assert old["result"]["protocolVersion"] == "2024-11-05"
    assert unknown["result"]["protocolVersion"] == "2025-11-25"
    assert batch == [{"jsonrpc": "2.0", "id": 1, "result": {}}]
    codes = [answer["error"]["code"] for answer in errors]
    assert codes == [-32700, -32600, -32601, -32601, -32602, -32602, -32022]
    assert "2026-07-28" in errors[-1]["error"]["data"]["supported"]


def test_mcp_tools_report_failures_and_pending_approvals_to_the_model(host):
    task = host.task("api", ask=["bucket"])
    calls = [{"grant": "bucket:dir=a", "reason": "why"}, {"grant": "push"}, {"grnat": "a"}, 3]
    results = [
        answer["result"]
        for answer in mcp(
            task, *(request("tools/call", name="request_token", arguments=one) for one in calls)
        )
    ]
    assert [result["isError"] for result in results] == [False, True, True, True]
    assert "is pending" in results[0]["content"][0]["text"]
    assert "grant" in results[2]["content"][0]["text"]
    task.end()


def test_works_in_an_image_with_no_libc_and_a_read_only_root(host):
    task = host.task("api")
    image = ["--unshare-all", "--ro-bind", task.dir, "/run/chit", "--remount-ro", "/"]
    command = ["/run/chit/chit-shim", "exec", "--", "chit-shim", "token"]
    assert run(need("bwrap"), *image, *command).stdout.startswith("chit_v1_")


@pytest.mark.release_only
def test_the_mounted_directory_under_gvisor(host, forge):
    url, bundle = forge.create("acme/app"), scratch()
    task = host.task("api", "push:repo=acme/app")
    root = bundle / "rootfs"
    for name in ("usr", "tmp", "proc", "dev", "run/chit"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    script = f"""env -i curl -sS --cacert /run/chit/ca.pem https://api.test/v1/a
        git clone -q {url} /tmp/app; cd /tmp/app
        git -c user.name=a -c user.email=a@example.invalid commit -qm x --allow-empty
        git push -q origin HEAD:agent/gvisor"""
    binds = {"/usr": "/usr", "/run/chit": str(task.dir)}
    config = {
        "ociVersion": "1.0.0",
        "root": {"path": "rootfs", "readonly": True},
        "process": {
            "args": ["/run/chit/chit-shim", "exec", "--", "sh", "-ec", script],
            "env": ["PATH=/usr/bin"],
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "capabilities": dict.fromkeys(
                ("bounding", "effective", "permitted"), ["CAP_NET_BIND_SERVICE"]
            ),
        },
        "mounts": [{"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"}]
        + [
            {"destination": target, "type": "bind", "source": source, "options": ["rbind", "ro"]}
            for target, source in binds.items()
        ],
    }
    (bundle / "config.json").write_text(json.dumps(config))
    flags = ["--rootless", "--network=none", "--ignore-cgroups", "--host-uds=open"]
    done = run(need("runsc"), "--root", bundle / "state", *flags, "run", "job", cwd=bundle)
    assert done.stdout == "ok"
    assert "refs/heads/agent/gvisor" in forge.refs("acme/app")
