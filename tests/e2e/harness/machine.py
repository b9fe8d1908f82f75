"""A throwaway machine on which a real systemd is process 1.

Its root is an overlay of this system's, so nothing is downloaded, its libraries are those of the
build, and its writes land in memory. It shares the tests' network, which has only loopback."""

import contextlib
import functools
import os
import re
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from .process import BUILD, DEADLINE, ROOT, SYSTEM_PATH, need, run, scratch, spawn, wait_for

BUILD_DEADLINE = 1500
# This system's users' files, state, local software and choice of services stay out of it.
EMPTIED = """
    home root opt srv usr/local var/backups var/lib/chit var/lib/systemd var/log var/tmp
    etc/systemd etc/tmpfiles.d etc/credstore etc/credstore.encrypted
    usr/lib/systemd/system-generators usr/lib/systemd/user-generators
""".split()
# Of what packages start at boot, only these do.
STARTED = re.compile(
    r"dbus\.|systemd-(journald|logind|user-sessions|tmpfiles-setup|creds)(-dev-log)?\."
)

HOLD_LAYERS = """
mount -t tmpfs -o mode=0755 layers "$0"
mount -t tmpfs -o mode=0755 run /run
echo ready
exec cat
"""
# It sees only its own part of the cgroup v2 tree, also on a host that still has version 1.
BOOT = """
echo $$ >"$1/cgroup.procs"
exec unshare --cgroup --pid --mount-proc --kill-child sh -ec '
    umount --lazy /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    systemd-nspawn --directory "$0" --machine chit-test --boot --register=no --keep-unit \\
        --link-journal=no --resolv-conf=off --timezone=off --settings=no --console=read-only \\
        --capability=CAP_IPC_LOCK systemd.unit=multi-user.target' "$0"
"""


@functools.cache
def build_package():
    """The Debian package of the build."""
    need("dpkg-shlibdeps"), need("file")
    folder = scratch()
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder, timeout=BUILD_DEADLINE)
    return next(folder.glob("chit_*.deb"))


def manual(heading, block=0):
    """A block of commands that follows this heading of docs/operations.md."""
    text = (ROOT / "docs/operations.md").read_text().split(f"# {heading}\n", 1)[1]
    return re.findall(r"```sh\n(.*?)```", text, re.DOTALL)[block]


def _new_cgroup():
    mount = run("findmnt", "-nfo", "TARGET", "-t", "cgroup2", check=False).stdout.strip()
    if not mount or not os.access(mount, os.W_OK):
        pytest.skip("booting systemd needs a cgroup v2 tree that can be written")
    own = re.search(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)[1]
    return Path(tempfile.mkdtemp(prefix="chit-test-", dir=Path(mount, own)))


def _remove_cgroup(path):
    wait_for(lambda: "populated 0" in (path / "cgroup.events").read_text(), "an empty cgroup")
    for folder, _, _ in os.walk(path, topdown=False):
        os.rmdir(folder)


def _empty(upper, name):
    folder = upper / name
    folder.mkdir(parents=True, exist_ok=True)
    os.setxattr(folder, "trusted.overlay.opaque", b"y")
    return folder


def _fill_upper_layer(upper):
    for name in EMPTIED:
        _empty(upper, name)
    for wants in Path("/usr/lib/systemd").glob("*/*.target.wants"):
        kept = _empty(upper, wants.relative_to("/"))
        for unit in filter(STARTED.match, os.listdir(wants)):
            (kept / unit).symlink_to(f"../{unit}")
    (upper / "etc/machine-id").write_text(f"{uuid.uuid4().hex}\n")


class Machine:
    """Use it in a `with` block. `root` is its root directory, as the tests can reach it."""

    def __enter__(self):
        if os.geteuid() != 0:
            pytest.skip("booting systemd needs root")
        need("systemd-nspawn"), need("dbus-daemon")
        routes = Path("/proc/net/route").read_text().splitlines()[1:]
        assert not routes, "this network has more than loopback; use tests/e2e/run"
        with contextlib.ExitStack() as stack:
            self._layers = scratch()
            hold = "unshare", "--mount", "sh", "-ec", HOLD_LAYERS, self._layers
            holder = stack.enter_context(spawn(*hold, stdin=subprocess.PIPE))
            assert holder.stdout.readline() == "ready\n", holder.stderr.read()
            self._beside = "nsenter", "--mount", "--target", holder.pid
            self._mount_root(Path(f"/proc/{holder.pid}/root{self._layers}"))
            self._console = scratch() / "console"
            self._running = stack.enter_context(contextlib.ExitStack())
            self._boot()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _mount_root(self, layers):
        for name in "upper", "work", "root":
            (layers / name).mkdir()
        _fill_upper_layer(layers / "upper")
        options = f"lowerdir=/,upperdir={self._layers}/upper,workdir={self._layers}/work"
        run(*self._beside, "mount", "-t", "overlay", "-o", options, "root", self._layers / "root")
        self.root = layers / "root"

    def _boot(self):
        cgroup = _new_cgroup()
        self._running.callback(_remove_cgroup, cgroup)
        command = *self._beside, "setpriv", "--pdeathsig", "KILL", "sh", "-ec", BOOT
        with self._console.open("w") as console:
            boot = spawn(*command, self._layers / "root", cgroup, stdout=console, stderr=console)
        self._nspawn = self._running.enter_context(boot)
        self._members = cgroup / "payload/init.scope/cgroup.procs"
        self._init = wait_for(self._find_init, "systemd")
        state = "systemctl is-system-running"
        wait_for(lambda: self.sh(state, check=False).stdout in ("running\n", "degraded\n"), state)
        # The container covers parts of /proc. The kernel then lets a sandbox mount its own only if
        # a whole one is there too, as on a real machine.
        self.sh("mkdir -m 0700 /run/whole; mount --mkdir -t proc proc /run/whole/proc")

    def _find_init(self):
        assert self._nspawn.poll() is None, self._console.read_text()
        with contextlib.suppress(OSError):
            return int(self._members.read_text().split("\n")[0] or 0)

    def reboot(self):
        os.kill(self._init, signal.SIGRTMIN + 4)
        self._nspawn.wait(DEADLINE)
        self._running.close()
        self._boot()

    def words(self, script, user="root"):
        """The command that runs a script there, as after a login: with no variable of chit's."""
        join = "sh", "-ec", 'echo $$ >"$0"; exec "$@"', self._members
        enter = *join, "nsenter", "--target", self._init, "--all", "--root", "--wd"
        become = "setpriv", "--reuid", user, "--regid", user, "--init-groups", "--reset-env"
        login = f"cd; export PATH=/opt/chit/bin:{SYSTEM_PATH} XDG_RUNTIME_DIR=/run/user/$(id -u)"
        return [*map(str, enter), *become, "sh", "-ec", f"{login}\n{script}"]

    def sh(self, script, user="root", **options):
        """Runs a script there. The options are those of run()."""
        return run(*self.words(script, user), **options)

    def put(self, path, content):
        target = self.root / path.lstrip("/")
        target.write_bytes(content.encode() if isinstance(content, str) else content)

    def install_package(self):
        self.put("/root/chit.deb", build_package().read_bytes())
        self.sh("dpkg --force-unsafe-io --no-triggers --install chit.deb")

    def install_under(self, prefix):
        run("cmake", "--install", BUILD, "--prefix", prefix, env={"DESTDIR": self.root})

    def journal(self):
        return self.sh("journalctl --no-pager -n 60", check=False).stdout
