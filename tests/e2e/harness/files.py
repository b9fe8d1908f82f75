"""Files for the tests of what a sandbox carries in and hides."""

from .process import run, scratch


def tree(broker, files):
    """A new directory of the broker's user, with these files, given as text or bytes."""
    top = scratch()
    for name, data in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(data.encode() if isinstance(data, str) else data)
    if broker.uid:
        run("chown", "-R", f"{broker.uid}:{broker.uid}", top)
    return top
