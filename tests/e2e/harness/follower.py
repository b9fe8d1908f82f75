"""A chit command that goes on until it is stopped, such as `audit log --follow`."""

import contextlib
import signal

from .process import check_sanitizers, scratch, wait_for


class Follower:
    """Use it in a `with` block. `runner` has spawn(), as a Broker does."""

    def __init__(self, runner, *args, **options):
        folder = scratch()
        self._out, self._err, self._heard = folder / "out", folder / "err", 0
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = runner.spawn(*args, stdout=out, stderr=err, **options)

    @property
    def lines(self):
        """The whole lines of its standard output."""
        return self._out.read_text().split("\n")[:-1]

    @property
    def said(self):
        return self._err.read_text()

    def wait(self, condition, what):
        """As wait_for, but fails at once if the command ends."""

        def holds():
            assert self.process.poll() is None, self.said
            return condition()

        wait_for(holds, what)

    def wait_lines(self, count):
        self.wait(lambda: len(self.lines) >= count, f"{count} lines")

    def hear(self, words):
        """Waits until it says this on standard error, after what was last heard."""
        self.wait(lambda: words in self.said[self._heard :], repr(words))
        self._heard = self.said.index(words, self._heard) + len(words)

    @contextlib.contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill_group()
        check_sanitizers(self.said)
