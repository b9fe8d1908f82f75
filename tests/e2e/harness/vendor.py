"""What the strict fakes of GitHub, GitLab and Google share."""

import email.utils
import functools
import time
import traceback

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from .origin import Origin

PKCS1, PKCS8 = serialization.PrivateFormat.TraditionalOpenSSL, serialization.PrivateFormat.PKCS8


@functools.cache
def rsa_key(name="main"):
    return rsa.generate_private_key(65537, 2048)


def pem(key, form=PKCS8, encryption=serialization.NoEncryption()):
    return key.private_bytes(serialization.Encoding.PEM, form, encryption).decode()


def rfc3339(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


class Vendor(Origin):
    """A subclass defines answer(request), and asserts there what the real service requires.

    A failed assertion answers 400, and fails the test when the server closes."""

    def __init__(self, ca):
        super().__init__(ca)
        self.clock_offset = 0
        self._faults, self._script = [], []
        self.route("/*", self._serve)

    def now(self):
        return time.time() + self.clock_offset

    def once(self, method, reply, path=""):
        """Answers the next such request with `reply`, or with reply(request, usual), where usual()
        does the real work. A result of None drops the connection."""
        self._script.append((method, path, reply))

    def seen(self, method, path=""):
        return [r for r in self.requests if r.method == method and path in r.path]

    def check(self, request, reply):
        """A subclass may check its own replies here."""

    def _scripted(self, request):
        for entry in self._script:
            method, path, reply = entry
            if method == request.method and path in request.path:
                self._script.remove(entry)
                return reply(request, lambda: self.answer(request)) if callable(reply) else reply
        return self.answer(request)

    def _serve(self, request):
        request.time = time.monotonic()
        try:
            reply = self._scripted(request)
            if reply is None:
                return None
            self.check(request, reply)
        except Exception:
            self._faults.append(f"{request}: {traceback.format_exc()}")
            return 400, {}, {"message": "the fake refuses this request"}
        status, headers, body = reply
        return status, {"Date": email.utils.formatdate(self.now(), usegmt=True), **headers}, body

    def close(self):
        super().close()
        assert not self._faults, self._faults[0]
        assert not self._script, f"no request used {self._script}"


def edited(**changes):
    """For once(): the usual reply with some members changed."""

    def reply(request, usual):
        status, headers, body = usual()
        return status, headers, {**body, **changes}

    return reply


def lost(request, usual):
    """For once(): the work is done, but the reply never arrives."""
    usual()
