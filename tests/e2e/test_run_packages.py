"""Package managers' settings apply in the sandbox, and their tokens stay outside."""

import base64
import hashlib
import io
import json
import re
import tarfile
import tomllib
from xml.etree import ElementTree

import pytest
import yaml

from harness import need, need_root, program, run, scratch
from harness.files import tree
from harness.sandbox import API_SECRET, USERS, variables
from test_agents import wheel

TOKEN = "s3cr3t0f0the0user0"
REGISTRY = {
    "name": "registry",
    "secret": "registry",
    "origin": "https://api.test",
    "allow": [{"http": "GET", "path": "/**"}],
}
NPMRC = f"""; mine
@acme:registry=https://api.test/npm/
//api.test/npm/:_authToken={TOKEN}
ignore-scripts=true
https-proxy=http://me:{TOKEN}@proxy.test
cafile=/nowhere/ca.pem
"""
CARRIED = ["@acme:registry=https://api.test/npm/", "ignore-scripts=true"]


def with_registry(broker):
    broker.add_secret("registry", API_SECRET, "https://api.test")
    broker.apply(REGISTRY)
    return broker


@pytest.fixture(scope="module", params=USERS)
def host(request, make_shared_broker):
    return with_registry(make_shared_broker(uid=request.param))


@pytest.fixture(scope="module")
def shared_host(make_shared_broker):
    """For what does not depend on the user."""
    return with_registry(make_shared_broker())


def inside(host, files, script, *flags, env=None, **options):
    """Runs a script for a user with these files at home. No output may hold the user's token."""
    home = tree(host, files) if isinstance(files, dict) else files
    env = {name: value.replace("~", str(home)) for name, value in (env or {}).items()}
    done = host.run("registry", script, *flags, env={"HOME": home, **env}, **options)
    assert TOKEN not in done.stdout + done.stderr
    return done


def notices(done):
    return [line for line in done.stderr.splitlines() if not re.search(" ended: |chit diff", line)]


def publish(origin):
    manifest = {"name": "@acme/ui", "version": "1.0.0", "scripts": {"install": "touch ran"}}
    archive, text = io.BytesIO(), json.dumps(manifest).encode()
    with tarfile.open(fileobj=archive, mode="w:gz") as files:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(text)
        files.addfile(entry, io.BytesIO(text))
    digest = base64.b64encode(hashlib.sha512(archive.getvalue()).digest()).decode()
    dist = {"tarball": "https://api.test/npm/ui.tgz", "integrity": f"sha512-{digest}"}
    versions = {"1.0.0": {**manifest, "dist": dist}}
    listing = {"name": "@acme/ui", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    origin.route("/npm/@acme%2fui", (200, {}, listing))
    origin.route("/npm/ui.tgz", (200, {}, archive.getvalue()))


@pytest.mark.release_only
def test_npm_installs_from_the_private_registry_and_runs_no_script(host, origin):
    need("npm")
    publish(origin)
    home = tree(host, {".npmrc": NPMRC})
    script = (
        "npm i --silent @acme/ui; ls node_modules/@acme/ui; echo tag=x >> ~/.npmrc; cat ~/.npmrc"
    )
    done = inside(host, home, script)
    assert done.stdout.split() == ["package.json", *CARRIED, "tag=x"] and not notices(done)
    assert {request.headers["Authorization"] for request in origin.requests} == {
        f"Bearer {API_SECRET}"
    }
    assert (home / ".npmrc").read_text() == NPMRC


@pytest.mark.release_only
def test_pip_uses_the_private_index_and_requires_hashes(host, origin):
    page = '<!DOCTYPE html><a href="/demo-1.0-py3-none-any.whl">demo</a>'
    origin.route("/simple/demo/", (200, {"Content-Type": "text/html"}, page))
    origin.route("/demo-1.0-py3-none-any.whl", (200, {}, wheel("demo")))
    settings = f"""[global]
index_url: https://me:{TOKEN}@api.test/simple?key={TOKEN}
proxy = http://proxy.test
[install]
require-hashes = true
"""
    script = "/usr/bin/python3 -m pip install -q --target . demo"
    done = inside(host, {".config/pip/pip.conf": settings}, script, check=1)
    assert "--require-hashes mode" in done.stderr
    assert origin.requests[0].target == "/simple/demo/"


@pytest.mark.release_only
def test_gem_and_bundler_keep_their_sources(shared_host):
    files = {
        ".gemrc": f"---\n:backtrace: false\n:sources:\n- https://me:{TOKEN}@api.test/gems/\n",
        ".bundle/config": f"""---
BUNDLE_API__TEST: "me:{TOKEN}"
BUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: "https://me:{TOKEN}@api.test/mirror"
BUNDLE_FROZEN: "true"
""",
    }
    done = inside(shared_host, files, f"{need('gem')} sources; {need('bundle')} config list")
    assert "https://api.test/gems/" in done.stdout and "frozen" in done.stdout
    assert "mirror.https://rubygems.org/" in done.stdout and "api.test/mirror" in done.stdout
    assert not notices(done)


QUOTED = "\"@acme:registry\" = 'https://api.test/npm/'\n  ignore-scripts ; always\n"
USES_VARIABLES = "@acme:registry=https://me:${NPM_TOKEN}@${NPM_HOST}/npm/\nignore-scripts=true"
SAVED_AS = {
    "bom and crlf": ({".npmrc": "\ufeff" + NPMRC.replace("\n", "\r\n")}, {}),
    "utf-16": ({".npmrc": NPMRC.encode("utf-16")}, {}),
    "latin-1": ({".npmrc": b"# caf\xe9\n" + NPMRC.encode()}, {}),
    "quotes": ({".npmrc": QUOTED}, {}),
    "variables": ({".npmrc": USES_VARIABLES}, {"NPM_TOKEN": TOKEN, "NPM_HOST": "api.test"}),
    "moved": ({"npm/rc": NPMRC, ".npmrc": "tag=unused"}, {"NPM_CONFIG_USERCONFIG": "~/npm/rc"}),
    "global": ({".npmrc": "prefix=${HOME}/npm", "npm/etc/npmrc": NPMRC}, {}),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_files_as_people_save_them(shared_host, name):
    files, env = SAVED_AS[name]
    done = inside(shared_host, files, "cat ~/.npmrc", env=env)
    assert done.stdout.split() == CARRIED and not notices(done)


def xml_leaves(text):
    return [(e.tag, e.text) for e in ElementTree.fromstring(text).iter() if not len(e)]


URL, SECRET_URL = "https://api.test/x", f"https://me:{TOKEN}@api.test/x"
OTHER_TOOLS = {
    ".cargo/config.toml": (
        f"""registry.token = "{TOKEN}"
[registries]
acme = {{ index = 'sparse+{SECRET_URL}', token = "{TOKEN}" }} # {TOKEN}
[source."crates-io"]
replace-with = \"\"\"acme\"\"\"
[target.'cfg(unix)']
rustflags = [
  "-C", # why
  "x",
]
""",
        tomllib.loads,
        {
            "registries": {"acme": {"index": f"sparse+{URL}"}},
            "source": {"crates-io": {"replace-with": "acme"}},
        },
    ),
    ".config/uv/uv.toml": (
        f'exclude-newer = "7 days"\n[[index]]\nurl = "{SECRET_URL}"\ndefault = true\n'
        f'[[index]]\nurl = "https://dl.cloudsmith.io/{TOKEN}/a/b"\n[pip]\nrequire-hashes = true',
        tomllib.loads,
        {
            "exclude-newer": "7 days",
            "index": [{"url": URL, "default": True}, {"url": "https://dl.cloudsmith.io/a/b"}],
            "pip": {"require-hashes": True},
        },
    ),
    ".bunfig.toml": (
        "[install]\nminimumReleaseAge = 259_200\n"
        f'[install.scopes]\n"@acme" = {{ token = "{TOKEN}", url = "{URL}" }}',
        tomllib.loads,
        {"install": {"minimumReleaseAge": 259200, "scopes": {"@acme": {"url": URL}}}},
    ),
    ".yarnrc.yml": (
        f"""enableScripts: false # never
approvedGitRepositories: []
npmScopes:
  "acme":
    npmAlwaysAuth: true
    npmAuthToken: >-
      {TOKEN}
    npmRegistryServer: '${{UNSET:-{URL}}}'
  other: {{npmRegistryServer: "{SECRET_URL}", npmAuthIdent: 'me:{TOKEN}'}}
""",
        yaml.safe_load,
        {
            "enableScripts": False,
            "approvedGitRepositories": [],
            "npmScopes": dict.fromkeys(["acme", "other"], {"npmRegistryServer": URL}),
        },
    ),
    ".yarnrc": (
        f'"@acme:registry" "{SECRET_URL}"\n--install.ignore-scripts true\nlastUpdateCheck 1\n',
        str.splitlines,
        [f'"@acme:registry" "{URL}"', "--install.ignore-scripts true"],
    ),
    ".condarc": (
        f"channels:\n  - https://api.test/t/{TOKEN}/x\n  - conda-forge\nssl_verify: /ca.pem\n",
        yaml.safe_load,
        {"channels": [URL, "conda-forge"]},
    ),
    ".config/go/env": (
        f"GOPROXY={SECRET_URL}?{TOKEN}|me:{TOKEN}@b.test,direct\nGOAUTH={TOKEN}\nGOPRIVATE=a/*",
        str.split,
        [f"GOPROXY={URL}|b.test,direct", "GOPRIVATE=a/*"],
    ),
    ".pip/pip.conf": (
        f"[global]\nextra-index-url =\n  https://me:a/b#{TOKEN}@api.test/x\n# no\n  {SECRET_URL}",
        str.split,
        ["[global]", "extra-index-url", "=", URL, URL],
    ),
    ".m2/settings.xml": (
        f"""<?xml version="1.0"?><settings xmlns="a>b"><!-- {TOKEN} -->
<servers><server><id>a</id><password>{TOKEN}</password></server></servers><proxies/>
<mirrors><mirror><id>a&amp;b</id><url><![CDATA[{SECRET_URL}]]></url></mirror></mirrors>
</settings>""",
        xml_leaves,
        [("id", "a&b"), ("url", URL)],
    ),
    ".config/composer/config.json": (
        json.dumps({"repositories": [{"url": SECRET_URL}], "config": {"bearer": {"a": TOKEN}}}),
        json.loads,
        {"repositories": [{"url": URL}]},
    ),
}


@pytest.mark.parametrize("name", OTHER_TOOLS)
def test_each_syntax_keeps_its_meaning(shared_host, name):
    text, parse, wanted = OTHER_TOOLS[name]
    done = inside(shared_host, {name: text}, "find ~ -type f ! -name pkcs11.txt -exec cat {} +")
    assert parse(done.stdout) == wanted and not notices(done)


def test_follows_links_xdg_variables_and_the_directories_above(host):
    offline = "[net]\noffline = true\n"
    files = {"dots/npmrc": NPMRC, "xdg/go/env": "GOPRIVATE=a\n", "src/app/file": ""}
    home = tree(host, {**files, "src/.cargo/config.toml": offline, "rust/config.toml": offline})
    (home / ".npmrc").symlink_to("dots/npmrc")
    script = "cat ~/.npmrc ~/.config/go/env ../.cargo/config.toml /tmp/cargo/config.toml"
    env = {"XDG_CONFIG_HOME": "~/xdg", "CARGO_HOME": "~/rust"}
    done = inside(host, home, script, "-e", "CARGO_HOME=/tmp/cargo", env=env, cwd=home / "src/app")
    assert done.stdout.split() == [*CARRIED, "GOPRIVATE=a", *offline.split() * 2]


def test_variables(host):
    kept = {"NPM_CONFIG_IGNORE_SCRIPTS": "true", "GOPRIVATE": "a/*", "UV_EXCLUDE_NEWER": "7 days"}
    urls = ["PIP_INDEX_URL", "npm_config_@acme:registry", "CARGO_REGISTRIES_A_INDEX", "GOPROXY"]
    dropped = ["npm_config__authToken", "UV_INDEX_A_PASSWORD", "PIP_PROXY", "YARN_NPM_AUTH_TOKEN"]
    env = {**kept, **dict.fromkeys(urls, SECRET_URL), **dict.fromkeys(dropped, TOKEN)}
    env.update(NPM_CONFIG_TAG="outside", PIP_CERT="/nowhere", PIP_NEW_GUARD="1")
    script = "tr '\\0' '\\n' < /proc/$$/environ"
    done = inside(host, {}, script, "-e", "npm_config_tag=flag", env=env)
    seen = variables(done.stdout)
    assert seen.items() >= {**kept, **dict.fromkeys(urls, URL), "npm_config_tag": "flag"}.items()
    assert "NPM_CONFIG_TAG" not in seen and seen["PIP_CERT"] == "/run/chit/ca.pem"
    assert [line.split()[-1] for line in notices(done)] == ["PIP_NEW_GUARD"]


def test_says_in_one_line_each_what_it_leaves_out(host):
    files = {
        ".npmrc": f"new-guard=true\n{TOKEN}\nregistry=https://api.test/${{NPM_TOKEN}}/\n",
        ".yarnrc.yml": f"enableScripts: false\nnpmAuthToken: &token {TOKEN}\n",
        ".cargo/config.toml": "net.offline = true\n",
        ".gemrc": "gem: --no-document --http-proxy http://proxy.test\n",
        ".gradle/init.gradle": "allprojects {}\n",
    }
    cache = scratch(host.uid)
    flags = ["-m", f"{cache}:~/.cargo:rw"]
    done = inside(host, files, "cat ~/.npmrc", *flags, env={"NPM_TOKEN": TOKEN})
    assert done.stdout == "registry=https://api.test/${NPM_TOKEN}/\n"
    wanted = [
        "from ~/.npmrc, as unknown to chit: new-guard and 1 more",
        "--env NPM_TOKEN passes it on",
        "~/.yarnrc.yml does not apply in the sandbox: line 2 has an anchor",
        "~/.cargo/config.toml does not apply in the sandbox: a mount lies at",
        "from ~/.gemrc, as unknown to chit: gem",
        "~/.gradle/init.gradle does not apply",
    ]
    assert [
        part for part, line in zip(wanted, notices(done), strict=True) if part in line
    ] == wanted
    assert not list(cache.iterdir())


def test_a_file_that_the_agent_can_write_is_shown_no_variable(host):
    home = tree(host, {"dots/npmrc": "tag=${ANYTHING}\n"})
    (home / ".npmrc").symlink_to("dots/npmrc")
    done = inside(host, home, "cat ~/.npmrc", env={"ANYTHING": TOKEN}, cwd=home / "dots")
    assert done.stdout == "tag=${ANYTHING}\n"


def test_a_mount_or_a_hide_of_the_file_wins(host):
    text = "new-guard=true\ntag=next\n"
    done = inside(host, {".npmrc": text}, "cat ~/.npmrc", "-m", "~/.npmrc")
    assert done.stdout == text and not notices(done)
    assert inside(host, {".npmrc": text}, "cat ~/.npmrc", "--hide", "~/.npmrc").stdout == ""


def test_a_checkouts_file_that_is_hidden_for_its_token_still_applies(host):
    files, work = {".npmrc": "ignore-scripts=false\ntag=next\n"}, tree(host, {".npmrc": NPMRC})
    done = inside(host, files, "cat .npmrc ~/.npmrc", "--hide=.npmrc", cwd=work)
    assert done.stdout.split() == [*CARRIED, "tag=next"] and not notices(done)


def test_the_systems_files_come_in_without_their_tokens(shared_host):
    need_root()
    pip = f"[global]\nindex-url = {SECRET_URL}\n"
    system = tree(shared_host, {"xdg/pip/pip.conf": pip, "opt/node/npmrc": NPMRC})
    env = {"XDG_CONFIG_DIRS": f"/absent:{system}/xdg", "npm_config_globalconfig": "/opt/node/npmrc"}
    script = f"""
        mount --bind {system}/opt /opt
        {program("chit")} run -- cat /etc/pip.conf /opt/node/npmrc ~/.npmrc
    """
    env.update(shared_host.env)
    done = run("unshare", "--mount", "sh", "-ec", script, env=env, cwd=scratch())
    assert done.stdout.split()[-4:] == CARRIED * 2
    assert TOKEN not in done.stdout and "index-url" in done.stdout
