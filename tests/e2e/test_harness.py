"""The harness's own checks can fail, and its servers do what the other tests rely on."""

import socket

import pytest
from harness import git, run


def test_there_is_only_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "use tests/e2e/run"


def test_a_sanitizer_report_fails_the_test():
    with pytest.raises(pytest.fail.Exception, match="sanitizer report"):
        run("sh", "-c", "echo ==1==ERROR: AddressSanitizer: heap-use-after-free >&2")


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_the_forge_needs_its_token(ca, forge, tmp_path, object_format):
    forge.create("acme/app", object_format)
    url = f"https://127.0.0.1:{forge.port}/acme/app"
    options = {"env": {"GIT_SSL_CAINFO": ca.path}, "cwd": tmp_path}
    git("clone", url, ".", check=128, **options)
    git("clone", url.replace("//", f"//x:{forge.token}@"), ".", **options)
    run("sh", "-ec", "head -c 2000000 /dev/urandom >big; git add big; git commit -m b", **options)
    git("push", "origin", "HEAD:big", **options)
    assert forge.refs("acme/app")["refs/heads/big"] == git("rev-parse", "HEAD", **options)
    assert forge.requests[-1].headers["Transfer-Encoding"] == "chunked"
