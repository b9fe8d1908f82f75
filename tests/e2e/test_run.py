"""The sandbox contract of `chit run`, as root and as an ordinary user."""

import errno
import fcntl
import json
import os
import re
import select
import shutil
import signal
import struct
import subprocess
import termios
from pathlib import Path

import pytest

from harness import contracts, need, program, run, scratch, wait_for
from harness.sandbox import API_SECRET, USERS, converse, signal_keeper, stock, variables


@pytest.fixture(scope="module", params=USERS)
def host(request, make_shared_broker, forge):
    return stock(make_shared_broker(uid=request.param), forge)


@pytest.fixture
def work(host):
    return scratch(host.uid)


def start(host, script, *flags, **options):
    """Starts a sandbox, and returns once its script has printed a first line."""
    options = {"cwd": scratch(host.uid), "stdin": subprocess.PIPE, **options}
    process = host.spawn("run", *flags, "--", "sh", "-c", script, **options)
    process.first_line = process.stdout.readline().strip()
    assert process.first_line, process.communicate()
    return process


def python(host, code, *flags, **options):
    command = ("run", *flags, "--", "/usr/bin/python3", "-Sc", code)
    return host.chit(*command, cwd=scratch(host.uid), **options)


def test_passes_on_the_status_and_closes_with_a_summary(host):
    script = "curl -s 'https://api.test/{v1/a,v1/b,v2}' >/dev/null; exit 7"
    done = host.run("api", script, check=7)
    summary = r"chit: task (t-\w+) ended: 1 lease, 2 uses, 1 refusal \(see: .*\1\)\n"
    task = re.fullmatch(summary, done.stderr)[1]
    assert done.stdout == ""
    assert len(host.records("task.end", task=task)) == 1
    host.run([], "kill -KILL $$", check=128 + signal.SIGKILL)


def test_starts_no_gateway_until_a_request(host):
    with start(host, "echo up; read _; chit-shim why; read _", "--grant", "api") as sandbox:
        before = set(host.gateways())
        assert converse(sandbox).startswith("Nothing has been refused")
        assert len(set(host.gateways()) - before) == 1


def test_sees_only_the_system_the_working_directory_and_an_empty_home(host, work):
    home, elsewhere = scratch(host.uid), scratch(host.uid)
    (home / ".netrc").write_text("private")
    script = f"""
        ls -A "$HOME"; echo kept > file; echo lost > "$HOME/file"; echo lost > /tmp/file
        for path in {elsewhere} {host.home} {host.runtime_dir} {host.key_file} /etc/shadow /sys
        do test ! -e $path; done
        find / /dev /etc /usr /run/chit -maxdepth 0 -writable
        find /proc/sys -type f -writable -name core_pattern
        grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2
        tail -n +3 /proc/net/dev | grep -c lo:; cat /proc/1/comm; cut -d' ' -f6 /proc/self/stat
    """
    seen = host.run([], script, cwd=work, env={"HOME": home}).stdout.split()
    assert seen == [".pki", "0" * 16, "0" * 16, "1", "2", "1", "chit-shim", "1"]
    assert (work / "file").read_text() == "kept\n"
    assert (work / "file").stat().st_uid == work.stat().st_uid
    assert os.listdir(home) == [".netrc"]


def test_cannot_reach_a_server_of_the_host(host, origin):
    host.run([], f"curl -s http://127.0.0.1:{origin.port}/", check=7)
    assert origin.connections == 0


def test_environment_is_an_allowlist(host):
    outside = {"GH_TOKEN": "private", "SSH_AUTH_SOCK": "/x", "TERM": "vt100", "WANTED": "a b"}
    flags = ("--env", "WANTED", "--env", "SET=x=1", "--env", "ABSENT")
    inside = variables(host.run("api", "env", *flags, env=outside).stdout)
    assert not {"GH_TOKEN", "SSH_AUTH_SOCK", "CHIT_HOME", "ABSENT"} & set(inside)
    assert (inside["TERM"], inside["WANTED"], inside["SET"]) == ("vt100", "a b", "x=1")
    assert inside["API_KEY"] == "chit_auto"


def test_inherits_no_descriptor(host, tmp_path):
    directory = os.open(tmp_path, os.O_RDONLY)
    listed = host.run([], "ls /proc/$$/fd", pass_fds=[directory]).stdout
    os.close(directory)
    assert listed.split() == ["0", "1", "2"]


def test_no_master_secret_is_anywhere_inside(host, origin, work):
    def echo(request):
        sent = request.headers["Authorization"]
        return 200, {"X-Echo": sent}, f"you sent {sent}"

    origin.route("/v1/echo", echo)
    script = """
        curl -si https://api.test/v1/echo > reply; chit-shim grants --json; chit-shim token api
        cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>/dev/null || true
        find /etc /run /tmp /var /dev/shm "$HOME" . -path /etc/ssl/certs -prune \
            -o -type f -readable -exec cat {} +
    """
    everything = host.run("api", script, cwd=work, text=False).stdout
    assert origin.requests[0].headers["Authorization"] == f"Bearer {API_SECRET}"
    assert b"you sent" in everything and b"BEGIN CERTIFICATE" in everything
    for secret in (API_SECRET.encode(), host.key_file.read_bytes().strip(), b"PRIVATE KEY-----"):
        assert secret not in everything


def test_seccomp_allows_only_unix_inet_and_netlink_sockets(host):
    code = """
import socket
for family in (1, 2, 16, 3, 5, 9, 15, 17, 38, 45):
    try:
        socket.socket(family, socket.SOCK_DGRAM).close()
        print(0)
    except OSError as error:
        print(error.errno)
"""
    assert python(host, code).stdout.split() == ["0"] * 3 + [str(errno.EACCES)] * 7


def test_limits_memory(host):
    code = "import mmap; mmap.mmap(-1, 100 << 20, flags=mmap.MAP_PRIVATE)"
    python(host, code)
    assert "Cannot allocate memory" in python(host, code, "--memory", "64M", check=1).stderr
    full = host.run([], "head -c 17M /dev/zero > /tmp/big", "--memory", "16M", check=1)
    assert "No space left" in full.stderr


def test_limits_processes(host):
    code = """
import os, signal
for started in range(40):
    try:
        os.fork() or signal.pause()
    except BlockingIOError:
        break
print(started)
"""
    done = python(host, code, "--processes", "12", check=False)
    if "only by a pids cgroup" in done.stderr:
        assert done.returncode == 1 and done.stdout == ""  # no limit, so no run
    else:
        assert 6 <= int(done.stdout) <= 10


def test_stops_the_command_when_the_task_runs_out(host):
    done = host.run([], "sleep 600", "--ttl", "500ms", check=124)
    assert "time ran out" in done.stderr and "ended: 0 leases" in done.stderr
    host.run([], "sleep 600", "--ttl", "5ms", check=124)  # before the sandbox stands


def test_passes_signals_on(host):
    with start(host, "trap 'echo caught; exit 3' TERM; echo up; read _") as sandbox:
        sandbox.terminate()
        assert sandbox.stdout.readline() == "caught\n"
        assert sandbox.wait() == 3


def test_killing_chit_run_ends_the_task_and_every_process(host):
    with start(host, "setsid sleep 600 & echo $CHIT_TASK; sleep 600", "-g", "api") as sandbox:
        sandbox.kill()
        sandbox.communicate()  # returns only when nothing holds its output open
    host.wait_records("task.end", task=sandbox.first_line)
    wait_for(lambda: not (host.runtime_dir / "tasks" / sandbox.first_line).exists())


def test_a_request_waits_out_a_restart_of_the_broker(host):
    script = "echo up; while read _; do echo asking; curl -sS https://api.test/v1/a; echo; done"
    with start(host, script, "--grant", "api") as sandbox:
        assert converse(sandbox) == "asking" and sandbox.stdout.readline() == "ok\n"
        signal_keeper(host)
        host.kill()
        assert converse(sandbox) == "asking"
        host.start()
        assert sandbox.stdout.readline() == "ok\n"
        summary = sandbox.communicate()[1]
    assert "2 uses" in summary


def test_refuses_mounts_that_show_private_paths(host, work):
    home = scratch(host.uid)
    links = scratch(host.uid)
    (links / "innocent").symlink_to(host.runtime_dir)
    tasks_before = len(host.records("task.create"))
    for mount, reason in [
        (home, "is the home directory"),
        (host.home, "is CHIT_HOME"),
        (host.database, "lies in CHIT_HOME"),
        (host.dir, "contains CHIT_HOME"),
        (f"{host.key_file}:/key", "is the key file"),
        (host.admin_socket, "lies in the runtime directory"),
        (f"{links}/innocent:/mnt", "is the runtime directory"),
        ("/", "contains the home directory"),
        (f"{links}:/run/chit", "the sandbox's own"),
        (links / "missing", "No such file"),
    ]:
        done = host.run([], "touch ran", "-m", mount, cwd=work, env={"HOME": home}, check=1)
        assert reason in done.stderr and "hint:" in done.stderr
    assert "is the home" in host.run([], "true", cwd=home, env={"HOME": home}, check=1).stderr
    assert os.listdir(work) == [] and len(host.records("task.create")) == tasks_before


def test_refuses_a_key_file_that_only_the_running_broker_knows(make_broker, tmp_path):
    broker = make_broker(start=False)
    broker.key_file = Path(shutil.copy(broker.key_file, tmp_path / "copy"))
    broker.start()
    assert "the broker's key" in broker.run([], "true", cwd=tmp_path, check=1).stderr
    assert broker.api("GET", "/v1/tasks").json == []


def test_refuses_a_mount_through_a_link_that_an_agent_could_have_made(host, work):
    (work / "cache").symlink_to(scratch(host.uid))
    assert "a link that" in host.run([], "true", "-m", "cache", cwd=work, check=1).stderr


def test_chits_own_programs_cannot_be_changed(host, work):
    run("cp", "-r", program("chit").parent, work / "bin", uid=host.uid)
    script = """for name in chit chit-keeper chit-gateway chit-shim
        do test ! -w bin/$name; if rm -f bin/$name; then exit 1; fi; done
        touch bin/other; ! mv bin old"""
    run(work / "bin/chit", "run", "sh", "-ec", script, cwd=work, env=host.env, uid=host.uid)


def test_mounts_are_read_only_unless_asked(host):
    data, out = scratch(host.uid), scratch(host.uid)
    (data / "a file").write_text("in")
    script = f"cp '{data}/a file' /out/copy; touch {data}/new"
    done = host.run([], script, "--mount", data, "--mount", f"{out}:/out:rw", check=1)
    assert "Read-only file system" in done.stderr and (out / "copy").read_text() == "in"


def test_mounting_a_link_that_is_already_visible(host, work):
    (work / "data").mkdir()
    (work / "link").symlink_to("data")
    done = host.run([], "touch link/x", "-m", "/bin/sh", "-m", "link", cwd=work, check=1)
    assert "Read-only file system" in done.stderr


def test_command_not_found_says_how_to_mount_a_tool_from_the_home(host, work):
    home = scratch(host.uid)
    (home / ".local/bin").mkdir(parents=True)
    (home / "apps").mkdir()
    (home / "apps/tool").write_text("#!/bin/sh\necho tool ran\n")
    (home / "apps/tool").chmod(0o755)
    (home / ".local/bin/tool").symlink_to(home / "apps/tool")
    options = {"cwd": work, "env": {"HOME": home, "PATH": f"{home}/.local/bin:/usr/bin:/bin"}}
    advice = host.chit("run", "--", "tool", check=127, **options).stderr
    flags = re.search("read-only with (.*)", advice)[1].split()
    assert flags == ["--mount", "~/.local/bin", "--mount", "~/apps"]
    assert host.chit("run", *flags, "--", "tool", **options).stdout == "tool ran\n"
    assert "--mount ~/.local/bin" in host.run([], "tool", check=127, **options).stderr


def test_a_missing_interpreter_is_named_with_its_mount(host, work):
    home = scratch(host.uid)
    for folder in ("bin", "lib"):
        (home / "py" / folder).mkdir(parents=True)
    shutil.copy("/bin/sh", home / "py/bin/python")
    (work / "python").symlink_to(home / "py/bin/python")  # as in a virtual environment
    options = {"cwd": work, "env": {"HOME": home}}
    assert "with --mount ~/py\n" in host.chit("run", "./python", check=127, **options).stderr
    for line, advice in [
        ("/bin/sh\r", "CRLF"),
        ("/no/such -x", "names /no/such, which is missing"),
        (work / "python", "with --mount ~/py\n"),
    ]:
        (work / "script").write_text(f"#!{line}\necho ran\n")
        (work / "script").chmod(0o755)
        error = host.chit("run", "./script", check=127, **options).stderr
        assert "its interpreter was not found" in error and advice in error
    assert host.chit("run", "-m", "~/py", "./script", **options).stdout == "ran\n"


def test_templates_that_may_be_asked_for_are_set_up_ahead(host):
    script = """echo $API_KEY; git ls-remote --get-url git@forge.test:acme/app.git
        curl -so /dev/null -w '%{http_connect}' https://api.test/v1/a || true"""
    seen = host.run("other", script, "--ask", "api", "--ask", "push").stdout.split()
    assert seen == ["chit_auto", "https://forge.test/acme/app.git", "403"]


def test_overlay_keeps_every_write_in_a_layer(host, work):
    if "--overlay" not in run(need("bwrap"), "--help").stdout:
        assert "needs bubblewrap 0.11" in host.run([], "true", "--overlay", check=1).stderr
        return
    host.run([], "echo old > changed; touch removed", cwd=work)
    done = host.run([], "echo new > changed; rm removed; touch added", "--overlay", cwd=work)
    changes = Path(re.search(r"all writes are in (\S+);", done.stderr)[1])
    assert sorted(os.listdir(work)) == ["changed", "removed"]
    assert sorted(os.listdir(changes.parent)) == ["changes", "states"]
    assert (work / "changed").read_text() == "old\n"
    assert Path(f"{changes}{work}/changed").read_text() == "new\n"
    again = host.run([], "ls; cat changed", "--layer", changes.parent, cwd=work)
    assert again.stdout.split() == ["added", "changed", "new"]
    with start(host, "ln -s /tmp sub; echo up; read _", "--layer", changes.parent, cwd=work):
        assert "another run" in host.run([], "true", "--layer", changes.parent, check=1).stderr
    (work / "sub").mkdir()
    done = host.run([], "true", "--layer", changes.parent, cwd=work / "sub", check=1)
    assert "is not a directory" in done.stderr
    host.run([], "true", "--layer", changes.parent)
    run("rm", "-r", changes.parent, uid=host.uid)


def test_names_a_bubblewrap_that_is_missing_old_or_failing(host, tmp_path):
    env = {"PATH": tmp_path}
    assert "install the package bubblewrap" in host.run([], "true", env=env, check=1).stderr
    (tmp_path / "bwrap").write_text('#!/bin/sh\necho "bubblewrap 0.8.0"; test "$1" = --version\n')
    (tmp_path / "bwrap").chmod(0o755)
    assert "is 0.8" in host.run([], "true", "--overlay", env=env, check=1).stderr
    assert "install it again" in host.run([], "true", env=env, check=1).stderr
    assert host.api("GET", "/v1/tasks").json == []


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.seen = b""

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text):
        while text.encode() not in self.seen:
            assert select.select([self.master], [], [], 120)[0], self.seen
            self.seen += os.read(self.master, 4096)
        self.seen = self.seen.partition(text.encode())[2]

    def run(self, host, *command, **streams):
        streams = {"stdin": self.slave, "stdout": self.slave, "stderr": self.slave, **streams}
        return host.spawn(
            *("run", "--", *command),
            cwd=scratch(host.uid),
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **streams,
        )


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    os.close(terminal.master)
    os.close(terminal.slave)


def test_interactive_shell_with_resizing_and_ctrl_c(host, terminal):
    terminal.resize(30, 100)
    modes = termios.tcgetattr(terminal.slave)
    with terminal.run(host, "env", "PS1=ready>", "bash", "--norc") as sandbox:
        terminal.expect("ready>")
        terminal.type("stty size </dev/tty\r")
        terminal.expect("30 100")
        terminal.type(
            "sh -c 'trap \"stty size\" WINCH; echo $((6*7)); while :; do sleep .02; done'\r"
        )
        terminal.expect("42")
        terminal.resize(50, 132)
        terminal.expect("50 132")
        terminal.type("\x03")
        terminal.expect("ready>")
        terminal.type(
            f"test $(stat -Lc %d:%i /dev/stdin) != {identity(terminal.slave)} && exit 5\r"
        )
        terminal.expect("ended: 0 leases")
        assert sandbox.wait() == 5
    assert termios.tcgetattr(terminal.slave) == modes


def test_a_program_that_stops_itself_does_not_hang_the_terminal(host, terminal):
    with terminal.run(host, "sh", "-c", "kill -STOP $$; echo resumed") as sandbox:
        terminal.expect("resumed")
        assert sandbox.wait(120) == 0


def identity(descriptor):
    info = os.fstat(descriptor)
    return f"{info.st_dev}:{info.st_ino}"


def test_in_a_pipeline_the_output_is_untouched_and_ctrl_c_still_works(host, terminal):
    # Not a shell: dash holds back a SIGINT that comes while it forks until that child has ended.
    command = "sed", "--unbuffered", "s/^/got /"
    with terminal.run(host, *command, stdout=subprocess.PIPE, text=False) as sandbox:
        terminal.type("this\n")
        assert sandbox.stdout.readline() == b"got this\n"
        terminal.type("\x03")
        assert sandbox.wait(120) == 128 + signal.SIGINT


def write_profile(host, name, text):
    (host.home / "profiles").mkdir(exist_ok=True)
    (host.home / "profiles" / f"{name}.json").write_text(text)


def test_profile_gives_grants_mounts_and_limits_and_flags_win(host):
    data = scratch(host.uid)
    (data / "file").write_text("mounted\n")
    profile = {
        "grants": ["api"],
        "mounts": [f"{data}:/data"],
        "env": ["A=profile", "B=profile"],
        "ttl": "9m",
        "memory": "1G",
        "processes": "none",
        "rate": 50,
        "overlay": False,
    }
    contracts.validate(profile, "profile.schema.json")
    write_profile(host, "job", json.dumps(profile))
    script = "cat /data/file; echo $A $B; ulimit -d; chit-shim grants --json"
    done = host.run("other", script, "-p", "job", "--memory", "2G", "--env", "B=flag")
    *lines, listing = done.stdout.splitlines()
    assert lines == ["mounted", "profile flag", str(2 << 20)]
    listing = json.loads(listing)
    assert [grant["template"] for grant in listing["grants"]] == ["other", "api"]
    assert host.records("task.create", task=listing["task"])[0]["rate"] == 50


def test_bad_profiles_and_flags_are_named(shared_broker):
    for profile, message in [
        ({"grant": ["api"]}, "grants"),
        ({"mounts": "/data"}, "mounts: must be a list of strings"),
        ({"memory": "lots"}, "memory: 'lots'"),
        ({"processes": 1}, "processes: '1'"),
        ({"ttl": "soon"}, "ttl: "),
        ({"overlay": "yes"}, "overlay: must be true or false"),
    ]:
        write_profile(shared_broker, "bad", json.dumps(profile))
        error = shared_broker.run([], "true", "-p", "bad", check=1).stderr
        assert "profiles/bad.json" in error and message in error
        with pytest.raises(AssertionError):
            contracts.validate(profile, "profile.schema.json")
    assert "profiles/none.json" in shared_broker.run([], "true", "-p", "none", check=1).stderr
    for flags in (["-p", "../bad"], ["--memory", "4"], ["--env", "A B=1"], ["-m", "/usr:x"]):
        assert "hint:" in shared_broker.run([], "true", *flags, check=2).stderr


def test_runs_from_a_runtime_directory_that_is_mounted_noexec(make_broker):
    broker = make_broker(start=False)
    broker.runtime_dir.mkdir(exist_ok=True)
    (broker.dir / "other.json").write_text(
        '{"name": "other", "origin": "https://other.test", "allow": [{"http": "GET", "path": "/"}]}'
    )
    script = f"""
        mount -t tmpfs -o noexec,mode=700 none {broker.runtime_dir}; trap 'chit stop' EXIT
        chit template apply {broker.dir}/other.json >&2; chit doctor | grep -c noexec
        chit run -g other -- chit-shim subtask -g other -- chit-shim why
    """
    done = run("unshare", "-rm", "sh", "-ec", script, env=broker.env, cwd=scratch())
    assert done.stdout.splitlines() == ["1", "Nothing has been refused in this task."]


def doctor(broker, *wrapper, **env):
    command = (*wrapper, program("chit"), "doctor", "--json")
    done = run(*command, env={**broker.env, **env}, uid=broker.uid, check=False)
    findings = {finding["check"]: finding for finding in json.loads(done.stdout)}
    assert all(bool(one["fix"]) == (one["result"] != "ok") for one in findings.values())
    failed = {name: one for name, one in findings.items() if one["result"] == "failed"}
    assert done.returncode == bool(failed)
    return failed


def test_doctor_passes_a_healthy_host(host):
    assert doctor(host) == {}
    assert "ok       broker: it is ready" in host.chit("doctor").stdout


def test_doctor_finds_each_fault(make_broker, tmp_path):
    broker = make_broker(init=False)
    assert doctor(broker)["broker"]["fix"] == "chit init"
    broker.init()
    assert doctor(broker) == {} and not broker.listening()
    assert list(doctor(broker, PATH=tmp_path)) == ["bubblewrap"]
    assert list(doctor(broker, "prlimit", "--memlock=0", "unshare", "-r")) == ["locked memory"]
    # A user with no id in its own namespace may not make another.
    assert "user namespaces" in doctor(broker, "unshare", "--user")
    broker.key_file.chmod(0o644)
    run("sh", "-c", doctor(broker)["permissions"]["fix"])
    assert doctor(broker) == {}
    os.utime(broker.database, (2**32, 2**32))
    assert list(doctor(broker)) == ["clock"]
    (broker.home / "config.json").write_text('{"proxi": 1}')
    assert "proxi" in doctor(broker)["settings"]["finding"]
    broker.verify_at_close = False
