"""A chit command on a terminal of its own."""

import contextlib
import fcntl
import os
import select
import subprocess
import termios

from .process import DEADLINE, check_sanitizers


class Terminal:
    """Use it in a `with` block. With `input`, standard input is a pipe that holds it."""

    def __init__(self, broker, *args, input=None, **options):
        self._master, self._slave = os.openpty()
        self.shown, self._answered = "", 0
        self.process = broker.spawn(
            *args,
            stdin=self._slave if input is None else subprocess.PIPE,
            stdout=self._slave,
            stderr=self._slave,
            preexec_fn=lambda: fcntl.ioctl(self._slave, termios.TIOCSCTTY, 0),
            **options,
        )
        if input is not None:
            self.process.stdin.write(input)
            self.process.stdin.close()

    def _read(self, timeout):
        ready = select.select([self._master], [], [], timeout)[0]
        if ready:
            self.shown += os.read(self._master, 65536).decode(errors="replace")
        return ready

    def answer(self, prompt, keys):
        """Waits for the prompt, then types."""
        while prompt not in self.shown[self._answered :]:
            assert self._read(DEADLINE), f"no {prompt!r} in {self.shown!r}"
        self._answered = len(self.shown)
        os.write(self._master, keys.encode())

    def finish(self):
        """Waits for the command, and returns its exit status."""
        status = self.process.wait(DEADLINE)
        while self._read(0.02):
            pass
        check_sanitizers(self.shown)
        return status

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._master)[3] & termios.ECHO)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, self._master)
            stack.callback(os.close, self._slave)
            self.process.kill_group()
