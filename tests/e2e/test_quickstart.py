"""deploy/quickstart, as a new user runs it."""

import os
import re
import subprocess

import pytest
from harness import ROOT, run
from harness.process import BUILD

pytestmark = pytest.mark.release_only


def test_it_shows_the_main_job_and_leaves_nothing_behind(tmp_path):
    env = {"CHIT_BUILD": BUILD, "TMPDIR": tmp_path, "PATH": os.environ["PATH"]}
    output = run(ROOT / "deploy/quickstart", env=env, stderr=subprocess.STDOUT, timeout=900).stdout
    in_order = [
        r"^\$ chit secret add forge --origin https://forge.test < forge/token$",
        r"^\$ git clone https://forge.test/acme/app.git$",
        r"\[new branch\] +HEAD -> agent/fix",
        r"\[remote rejected\] +HEAD -> main",
        r"^200$",
        r"^401$",
        r"expired",
        r"agent/fix +\w+ Fix the bug\n\* main +\w+ First commit",
        r"^\$ chit audit log --last$",
        r"deny.*refs/heads/main",
        r"^\$ chit audit verify",
        r"chit run --grant github-push:",
    ]
    rest = output
    for pattern in in_order:
        found = re.search(pattern, rest, re.MULTILINE)
        assert found, f"no {pattern} at its place in:\n{output}"
        rest = rest[found.end() :]
    assert list(tmp_path.iterdir()) == []


def fake_tools(folder, **scripts):
    for name, script in scripts.items():
        path = folder / name.replace("_", "-")
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)


def test_only_missing_packages_are_installed(tmp_path):
    fake_tools(
        tmp_path,
        dpkg_query="echo installed cmake; echo config-files git",
        apt_get=f'echo "$@" >>{tmp_path}/calls',
        sudo='"$@"',
    )
    run(ROOT / "deploy/dependencies", "curl", env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    update, install = map(str.split, (tmp_path / "calls").read_text().splitlines())
    assert "update" in update
    assert {"install", "git", "curl", "libsodium-dev"} <= set(install)
    assert "cmake" not in install


def test_another_system_gets_a_list(tmp_path):
    for tool in "bash", "cat":
        (tmp_path / tool).symlink_to(f"/bin/{tool}")
    result = run(ROOT / "deploy/dependencies", env={"PATH": tmp_path})
    assert "libmicrohttpd" in result.stderr and "bubblewrap" in result.stderr
