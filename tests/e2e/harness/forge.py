"""A git server: `git http-backend` behind TLS and a token."""

import base64
import secrets
import shutil
import subprocess
import tempfile

from .origin import BLOCK, Origin
from .process import run, scratch, spawn


def git(*args, **options):
    """Runs git on the host and returns what it printed. The options are those of run()."""
    return run("git", *args, **options).stdout.strip()


class Forge(Origin):
    """Takes `token` as Bearer, `token` or a Basic password, and records every request."""

    host = "forge.test"
    url = "https://forge.test"

    def __init__(self, ca):
        super().__init__(ca)
        self.token = "forge-" + secrets.token_hex(16)
        self.root = scratch()
        self.route("/*", self._backend, stream=True)

    def path(self, repo):
        return self.root / f"{repo}.git"

    def create(self, repo, object_format="sha1"):
        """Makes `repo` ("acme/app") anew, with one commit on main, and returns its URL."""
        path = self.path(repo)
        shutil.rmtree(path, ignore_errors=True)
        git("init", "--bare", "--template=", "-b", "main", f"--object-format={object_format}", path)
        first_commit = (
            "commit refs/heads/main\ncommitter Test <test@example.invalid> 1700000000 +0000\n"
            "data 6\nFirst\n\nM 644 inline README\ndata 6\nhello\n\n"
        )
        git("-C", path, "fast-import", "--quiet", input=first_commit)
        return f"{self.url}/{repo}.git"

    def refs(self, repo):
        """{ref: object id}, read from the disk."""
        lines = git("-C", self.path(repo), "for-each-ref", "--format=%(refname) %(objectname)")
        return dict(line.split() for line in lines.splitlines())

    def _authorized(self, request):
        scheme, _, value = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "basic":
            value = base64.b64decode(value).decode(errors="replace").partition(":")[2]
        return value == self.token

    def _backend(self, request):
        with tempfile.TemporaryFile(dir=self.root) as body:
            body.writelines(request.blocks())
            if not self._authorized(request):
                return 401, {"WWW-Authenticate": 'Basic realm="forge"'}, "a token is needed\n"
            body.seek(0)
            child = spawn(
                "git",
                "http-backend",
                env=self._cgi_env(request),
                stdin=body,
                stderr=subprocess.DEVNULL,
                text=False,
            )
        headers = {}
        while line := child.stdout.readline().decode().strip():
            name, _, value = line.partition(": ")
            headers[name] = value
        return int(headers.pop("Status", "200")[:3]), headers, self._output(child)

    @staticmethod
    def _output(child):
        with child:
            while block := child.stdout.read1(BLOCK):
                yield block
            child.wait()

    def _cgi_env(self, request):
        return {
            "GIT_PROJECT_ROOT": self.root,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_CONFIG_PARAMETERS": "'core.fsync=none' 'receive.autogc=false'",
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.raw_query,
            "CONTENT_TYPE": request.headers.get("Content-Type"),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding"),
            "HTTP_GIT_PROTOCOL": request.headers.get("Git-Protocol"),
        }
