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


def test_it_gives_up_on_a_broker_that_never_gets_ready(tmp_path):
    (tmp_path / "bin").mkdir()
    stuck = 'case $1 in serve) echo stuck >&2; trap "" TERM; exec sleep 600;; status) exit 1; esac'
    fake_tools(tmp_path / "bin", chit=stuck, cmake="")
    env = {"CHIT_BUILD": tmp_path, "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    said = run(ROOT / "deploy/quickstart", env={**env, "CHIT_PATIENCE": 2}, check=1).stderr
    assert "The broker is not ready after 2 s. Its log:\nstuck" in said


def test_help_builds_nothing():
    said = run(ROOT / "deploy/quickstart", "--help").stdout
    assert said.startswith("usage: deploy/quickstart\nBuilds chit") and "## Build" not in said


def test_cmake_names_a_library_that_is_too_old(tmp_path):
    old = "Name: libmicrohttpd\nDescription: old\nVersion: 0.9.72\n"
    (tmp_path / "libmicrohttpd.pc").write_text(old)
    command = "cmake", "-S", ROOT, "-B", tmp_path / "build", "-G", "Ninja"
    result = run(*command, env={"PKG_CONFIG_PATH": tmp_path}, check=1)
    assert "libmicrohttpd>=0.9.75" in result.stdout and "0.9.72" in result.stdout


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
