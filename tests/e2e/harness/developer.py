"""An ordinary user with a lived-in home and a checkout, whose own git reaches a forge."""

import os
import shutil

from .forge import Forge, git
from .origin import Origin
from .process import NOBODY, need, run, scratch, spawn

UID = NOBODY if os.getuid() == 0 else None
TEMPLATE = {
    "name": "work",
    "secret": "forge",
    "origin": Forge.url,
    "allow": [
        {"git": "fetch", "repo": "acme/*"},
        {"git": "push", "repo": "acme/*", "refs": ["refs/**"], "delete": True},
    ],
}

# Every script starts so. The dates are fixed, so that the same work gives the same ids.
PRELUDE = """
export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
forge=https://forge.test/acme
save() { echo "$2" >"$1" && git add -- "$1" && git commit -m "Put $2 in $1"; }
fails() { if "$@"; then echo "not refused: $*"; exit 99; else echo "status $?"; fi; }
"""

HOME_FILES = {
    ".gitconfig": """
[include]
    path = ~/.config/git/identity
[alias]
    st = status --short --branch
    last = log -1 --format='%an <%ae> %s'
[init]
    defaultBranch = main
[core]
    editor = true
    excludesFile = ~/.config/git/ignore
[credential]
    helper = store
[pull]
    rebase = true
[merge]
    conflictStyle = diff3
[includeIf "gitdir:~/src/"]
    path = ~/.config/git/identity
[commit]
    template = ~/.config/git/template
""",
    ".config/git/identity": "[user]\n    name = Zoë Tester\n    email = zoe@example.invalid\n",
    ".config/git/template": "# Say why.\n",
    ".config/git/ignore": ".envrc\n*.swp\n",
}

# In acme/app, `topic` merges cleanly into main and `clash` does not. `with-lib` has the submodule
# acme/lib, which has acme/deep. The forge's main is one commit ahead of the checkout's.
HISTORY = """
git lfs install --skip-repo
mkdir seed src
cd seed
for name in deep lib app; do git clone $forge/$name.git; done
cd lib
git submodule add ../deep.git deep
save code one
git push
cd ../app
mkdir docs src
save .gitignore '/build
/node_modules
/.worktrees'
save docs/guide guide
save src/main one
git tag -a -m First v1
save story base
git branch clash
git branch topic
save story ours
save src/main two
git switch topic
save feature one
save feature two
git switch clash
save story theirs
save epilogue end
git switch -c with-lib main
git submodule add ../lib.git lib
git commit -m 'Add the library'
git push origin main topic clash with-lib v1
git clone $forge/app.git ~/src/app
git switch main
save news later
git tag v2
git push origin main main:fresh v2
cd
rm -rf seed
"""


class LargeFileForge(Forge):
    """A forge that also keeps LFS objects, and that clients can reach through `proxy`."""

    def __init__(self, ca):
        super().__init__(ca)
        self.proxy = Origin()
        self.proxy.route(f"{self.host}:443", self._tunnel, method="CONNECT")

    def close(self):
        self.proxy.close()
        super().close()

    def large_files(self, repo):
        return sorted(path.name for path in self.path(repo).glob("lfs/*"))

    def _tunnel(self, request):
        request.handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self._server.finish_request(request.handler.connection.dup(), ("127.0.0.1", 0))

    def _backend(self, request):
        repo, is_lfs, rest = request.path[1:].partition(".git/info/lfs/")
        if not is_lfs:
            return super()._backend(request)
        body = b"".join(request.blocks())
        kind = {"Content-Type": "application/vnd.git-lfs+json"}
        if not self._authorized(request):
            return 401, {**kind, "LFS-Authenticate": 'Basic realm="forge"'}, {"message": "Who?"}
        store = self.path(repo) / "lfs"
        store.mkdir(exist_ok=True)
        if rest == "objects/batch":
            operation, objects = request.json["operation"], request.json["objects"]
            for one in objects:
                link = {"href": f"{self.url}/{repo}.git/info/lfs/objects/{one['oid']}"}
                if operation == "download" or not (store / one["oid"]).exists():
                    one["actions"] = {operation: link}
            return 200, kind, {"objects": objects}
        stored = store / os.path.basename(rest)
        if request.method == "PUT":
            stored.write_bytes(body)
            return 200, {}, b""
        if stored.is_file():
            return 200, {}, stored.read_bytes()
        return 404, kind, {"message": "There is no such thing."}


class Developer:
    """`home` has the checkout `app`. restore() puts the home and the forge back at the same paths,
    so that two runs can be compared, and so that a set-up is paid for once."""

    def __init__(self, ca, forge, broker):
        need("git-lfs")
        self.forge, self.broker = forge, broker
        broker.add_secret("forge", forge.token, forge.url)
        broker.apply(TEMPLATE)
        self.home = scratch(UID)
        self.app = self.home / "src/app"
        self.env = {"HOME": self.home}
        for role in "AUTHOR", "COMMITTER":
            self.env.update({f"GIT_{role}_NAME": None, f"GIT_{role}_EMAIL": None})
        roots = shutil.copyfile(ca.path, scratch() / "ca.pem")
        proxy = f"http://127.0.0.1:{forge.proxy.port}"
        self.host_env = {**self.env, "GIT_SSL_CAINFO": roots, "https_proxy": proxy}

        login = {".git-credentials": f"https://zoe:{forge.token}@{forge.host}\n"}
        for name, text in {**HOME_FILES, **login}.items():
            write = 'mkdir -p "$(dirname "$0")"; cat >"$0"'
            run("sh", "-ec", write, self.home / name, input=text, uid=UID)
        for repo in "acme/app", "acme/lib", "acme/deep":
            forge.create(repo)
            git("-C", forge.path(repo), "config", "uploadpack.allowFilter", "true")
        self.outside(HISTORY, cwd=self.home)

    def _on_host(self, options):
        return {"uid": UID, "cwd": self.app, "env": self.host_env, **options}

    def outside(self, script, **options):
        """Runs a shell script plainly. The options are those of run()."""
        return run("sh", "-ec", PRELUDE + script, **self._on_host(options))

    def spawn(self, script, **options):
        """The same in the background; use it in a `with` block."""
        return spawn("sh", "-ec", PRELUDE + script, **self._on_host(options))

    def inside(self, script, *flags, **options):
        """Runs a shell script under `chit run`, with a grant for the forge and no editor."""
        options = {"cwd": self.app, "env": self.env, **options}
        flags = "--env", "GIT_EDITOR=true", *flags
        return self.broker.run("work", PRELUDE + script, *flags, **options)

    def snapshot(self):
        copy = scratch()
        run("cp", "-a", self.home, self.forge.root, copy)
        return copy

    def restore(self, snapshot):
        places = self.home, self.forge.root
        run("chmod", "-R", "u+rwX", *places)
        run("rm", "-rf", *places)
        run("cp", "-a", *(snapshot / place.name for place in places), self.home.parent)
