"""Release builds carry the compiler's and the linker's defences."""

import re

import pytest
from harness import program, run

pytestmark = pytest.mark.release_only
DYNAMIC = ["chit", "chit-keeper", "chit-gateway"]


def readelf(name, *flags):
    return run("readelf", "--wide", *flags, program(name)).stdout


@pytest.mark.parametrize("name", [*DYNAMIC, "chit-shim"])
def test_pie_full_relro_and_no_executable_stack(name):
    elf = readelf(name, "--segments", "--dynamic")
    assert re.search(r"FLAGS_1.*\bPIE\b", elf)
    assert "GNU_RELRO" in elf and "BIND_NOW" in elf
    assert re.search(r"GNU_STACK.* RW  ", elf)
    assert "RUNPATH" not in elf and "TEXTREL" not in elf


@pytest.mark.parametrize("name", DYNAMIC)
def test_stack_protector_and_fortify(name):
    imports = readelf(name, "--dyn-syms")
    assert "__stack_chk_fail" in imports
    assert re.search(r"__\w*printf_chk", imports)


def test_the_shim_is_static():
    elf = readelf("chit-shim", "--segments", "--dynamic")
    assert "INTERP" not in elf and "NEEDED" not in elf
