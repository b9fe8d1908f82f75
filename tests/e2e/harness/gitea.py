"""A real Gitea at https://gitea.test, with LFS. `acme` owns the repositories; `bot` may write."""

import base64
import os

from .process import NOBODY, free_port, need, run, scratch
from .service import Service, call

SETTINGS = """
WORK_PATH = {dir}
[server]
PROTOCOL = https
CERT_FILE = {cert}
KEY_FILE = {key}
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = https://gitea.test/
LOCAL_ROOT_URL = https://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
PATH = {dir}/gitea.db
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[cron.update_checker]
ENABLED = false
"""


class Gitea(Service):
    """Use it in a `with` block, and give the broker hosts={gitea.host: gitea}.

    stop() kills it and start() brings it back, with its data and port."""

    host = "gitea.test"
    url = "https://gitea.test"
    bot_password = "bot-test-pässword"

    def __init__(self, ca):
        self.port, self._ca, folder = free_port(), ca, scratch()
        cert, key = ca.issue(self.host, "127.0.0.1")
        settings = folder / "app.ini"
        settings.write_text(SETTINGS.format(dir=folder, cert=cert, key=key, port=self.port))
        # Gitea refuses to run as root. Under another name, root can still reach its own files.
        rename = ["unshare", f"--map-user={NOBODY}", f"--map-group={NOBODY}"]
        gitea = [*(rename if os.geteuid() == 0 else []), need("gitea"), "--config", settings]
        env = {"HOME": folder, "USER": "git"}
        run(*gitea, "migrate", env=env)
        account = ["--username=acme", "--password=acme-test-password", "--email=a@example.invalid"]
        run(*gitea, "admin", "user", "create", "--admin", *account, env=env)
        super().__init__(
            [*gitea, "web"], lambda: call(self.port, ca, "GET", "/api/healthz"), env=env
        )

    def __enter__(self):
        super().__enter__()
        bot = {"username": "bot", "password": self.bot_password, "email": "b@example.invalid"}
        self.api("POST", "/admin/users", {**bot, "must_change_password": False})
        return self

    def request(self, method, path, json=None, user="acme", password="acme-test-password"):
        pair = base64.b64encode(f"{user}:{password}".encode()).decode()
        headers = {"Authorization": f"Basic {pair}"}
        return call(self.port, self._ca, method, f"/api/v1{path}", json, headers=headers)

    def api(self, method, path, json=None):
        """Calls the API as the admin, and expects success."""
        reply = self.request(method, path, json)
        assert reply.status < 300, reply
        return reply.json if reply.body else None

    def create(self, name):
        """Makes the private repository acme/NAME with one commit on main, and returns its URL."""
        settings = {"name": name, "private": True, "auto_init": True, "default_branch": "main"}
        self.api("POST", "/user/repos", settings)
        self.api("PUT", f"/repos/acme/{name}/collaborators/bot", {"permission": "write"})
        return f"{self.url}/acme/{name}.git"

    def branches(self, name):
        refs = self.api("GET", f"/repos/acme/{name}/git/refs/heads")
        return {ref["ref"].removeprefix("refs/heads/") for ref in refs}

    def new_token(self, name, *scopes):
        """A token of the bot."""
        return self.api("POST", "/users/bot/tokens", {"name": name, "scopes": scopes})["sha1"]

    def tokens(self):
        """The scopes of the bot's tokens, by name."""
        return {t["name"]: t["scopes"] for t in self.api("GET", "/users/bot/tokens?limit=50")}

    def accepts(self, token, name):
        """Whether the token opens the repository acme/NAME."""
        return self.request("GET", f"/repos/acme/{name}", None, "bot", token).status == 200
