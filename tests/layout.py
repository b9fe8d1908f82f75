"""Checks what docs/architecture.md says of the code's layout. Prints each fault on a line."""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Iterator

# A folder may include those before it, and none after.
LAYERS = [
    [f"broker/keeper/{name}/" for name in ("system", "journal", "model", "channel", "admin")],
    ["broker/policy/core/", "broker/policy/review/"],
    ["broker/policy/rules/", "broker/policy/review/"],
]
# The names that files under a folder may not use.
BARRED = {
    "broker/gateway/stream/": r"microhttpd\.h|curl\.h|gateway/(http|protocols)/",
    "broker/gateway/body/": r"microhttpd\.h|curl\.h|gateway/(http|protocols)/",
    "": r"sys/queue\.h",
}
# The only files that may use these.
RESERVED = {
    r"\bepoll_(create|ctl|wait)\w*\(": "base/loop.c",
    r"\b(malloc|calloc|realloc|reallocarray|strdup|strndup)\(": "base/memory.c",
    r"\bsqlite3_\w+\(": "store/",
}


def sources() -> dict[Path, str]:
    listing = "git ls-files --cached --others --exclude-standard base broker shim store".split()
    paths = map(Path, subprocess.check_output(listing, text=True).split())
    return {
        path: re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S)
        for path in paths
        if path.suffix in (".c", ".h") and path.exists()
    }


def repeated(code: dict[Path, str]) -> Iterator[str]:
    places = defaultdict(list)
    for path, text in code.items():
        if path.name != "main.c":
            places[f"the file name {path.name}"].append(path)
        for tag in re.findall(r"\b(?:struct|enum) (\w+)\s*\{", text):
            places[f"the tag {tag}"].append(path)
    for name, paths in places.items():
        if len(paths) > 1:
            yield f"{name} is in {' and '.join(map(str, paths))}"


def foreign_declarations(code: dict[Path, str]) -> Iterator[str]:
    homes = {
        name: path
        for path, text in code.items()
        if path.suffix == ".c"
        for name in re.findall(r"^(?!static)\w[^\n(]*?(\w+)\([^;{]*\)\n\{", text, flags=re.M)
    }
    for path, text in code.items():
        if path.suffix == ".h":
            for name in re.findall(r"^(?!typedef|static)\w[^;{]*?(\w+)\([^;{(]*\);", text, re.M):
                if name in homes and homes[name].with_suffix(".h") != path:
                    yield f"{path} declares {name}, which is in {homes[name]}"


def wrong_uses(path: str, text: str) -> Iterator[str]:
    for folders in LAYERS:
        for index, folder in enumerate(folders):
            for later in folders[index + 1 :] if path.startswith(folder) else ():
                if f'#include "{later}' in text:
                    yield f"{path} includes a header of {later}"
    for folder, pattern in BARRED.items():
        if path.startswith(folder) and (found := re.search(pattern, text)):
            yield f"{path} uses {found[0]}"
    for pattern, home in RESERVED.items():
        if not path.startswith(home) and (found := re.search(pattern, text)):
            yield f"{path} calls {found[0]}), which only {home} may"


def main() -> int:
    code = sources()
    faults = [*repeated(code), *foreign_declarations(code)]
    faults += [fault for path, text in code.items() for fault in wrong_uses(str(path), text)]
    print(*faults, sep="\n", end="\n" if faults else "")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
