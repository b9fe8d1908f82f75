"""What the end-to-end tests share: servers, clients and a running broker."""

from .broker import Broker, Task
from .client import Reply, UnixConnection
from .forge import Forge, git
from .origin import Origin
from .pki import Authority
from .process import (
    NOBODY,
    ROOT,
    SANITIZED,
    children,
    clean_env,
    free_port,
    need,
    need_root,
    program,
    run,
    scratch,
    spawn,
    wait_for,
)

__all__ = [
    "NOBODY",
    "ROOT",
    "SANITIZED",
    "Authority",
    "Broker",
    "Forge",
    "Origin",
    "Reply",
    "Task",
    "UnixConnection",
    "children",
    "clean_env",
    "free_port",
    "git",
    "need",
    "need_root",
    "program",
    "run",
    "scratch",
    "spawn",
    "wait_for",
]
