"""A disk that fails when a test says so."""

import mmap
import struct

from .process import BUILD, wait_for


class FailingDisk:
    """Steers the VFS of tests/unit/store under a keeper: see struct fault_plan."""

    def __init__(self, folder):
        library, plan = BUILD / "tests/fault_preload.so", folder / "plan"
        assert library.exists(), "build with -DCHIT_TESTS=ON"
        plan.write_bytes(bytes(20))
        with plan.open("r+b") as file:
            self.plan = mmap.mmap(file.fileno(), 0)
        # AddressSanitizer would insist on being the first library that is loaded.
        sanitizer = "ASAN_OPTIONS=exitcode=86:verify_asan_link_order=0"
        self.wrapper = ["env", f"LD_PRELOAD={library}", f"FAULT_PLAN={plan}", sanitizer]

    def fail_from(self, operation, lasting=True):
        self.plan[:16] = struct.pack("4i", operation, lasting, 0, 0)

    def delay_syncs(self, ms):
        self.plan[16:] = struct.pack("i", ms)

    def mend(self):
        """Returns whether anything had failed."""
        self.plan[:8] = bytes(8)
        return struct.unpack_from("4i", self.plan)[2] > 0


def wait_until_ready(broker):
    wait_for(lambda: broker.api("GET", "/v1/status").json["ready"], "the broker to recover")
