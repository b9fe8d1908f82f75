"""Commands that stay running under `chit run` while a test does things to the broker."""

import contextlib
import os
import select
import subprocess

from .process import DEADLINE, scratch
from .sandbox import converse

ASKER = "echo $CHIT_TASK; while read _; do curl -sS https://api.test/v1/a 2>&1; echo; done"


class Agent:
    """A script in a sandbox, which first prints its task's id. Use it in a `with` block."""

    def __init__(self, broker, script=ASKER, grants=("api",)):
        self.work, self.said = scratch(broker.uid), ""
        flags = [word for grant in grants for word in ("--grant", grant)]
        command = ["run", *flags, "--", "sh", "-c", script]
        self.process = broker.spawn(*command, cwd=self.work, stdin=subprocess.PIPE)
        self.task = self.process.stdout.readline().strip()
        assert self.task.startswith("t-"), self.process.communicate()

    def ask(self):
        """Has the default script make one request, and returns what curl printed."""
        return converse(self.process)

    def wait_to_hear(self, words):
        """Reads what `chit run` says until it has said this."""
        while words not in self.said:
            assert select.select([self.process.stderr], [], [], DEADLINE)[0], self.said
            more = os.read(self.process.stderr.fileno(), 4096)
            assert more, self.said
            self.said += more.decode()

    def finish(self):
        """Ends the script's input, and returns its output."""
        output, said = self.process.communicate()
        self.said += said
        assert self.process.returncode == 0, self.said
        return output

    def __enter__(self):
        return self

    def __exit__(self, *details):
        with contextlib.suppress(BrokenPipeError):
            self.process.__exit__(*details)
