"""Usage: report.py BUILD [FILE...]

Prints the line coverage of each folder, or the lines of the given files that no test reached."""

import collections
import json
import os
import subprocess
import sys
from pathlib import Path


def write_gcov_files(build):
    for stale in build.rglob("*.gcda"):
        stale.unlink()
    counted = {path.stem for path in build.glob("coverage/*.counts")}
    for program in [*build.glob("bin/*"), *build.glob("tests/unit/*")]:
        if program.name in counted:
            subprocess.run([program], env={"CHIT_COVERAGE_DUMP": "1"}, check=True)


def read_lines(build):
    """{file: {line: whether it ran}}, including files that no test program links."""
    notes = list(build.rglob("*.gcno"))
    output = subprocess.run(["gcov", "--json-format", "--stdout", *notes], capture_output=True)
    files = collections.defaultdict(lambda: collections.defaultdict(bool))
    for unit in map(json.loads, output.stdout.splitlines()):
        for file in unit["files"]:
            path = os.path.relpath(file["file"])
            if not path.startswith(("..", "tests/", "build")):
                for line in file["lines"]:
                    files[path][line["line_number"]] |= line["count"] > 0
    return files


def main():
    build = Path(sys.argv[1]).resolve()
    write_gcov_files(build)
    files = read_lines(build)
    for path in sys.argv[2:]:
        print(f"{path}:", *sorted(number for number, ran in files[path].items() if not ran))
    if sys.argv[2:]:
        return
    folders = collections.defaultdict(list)
    for path, lines in sorted(files.items()):
        folders[os.path.dirname(path)] += lines.values()
    folders["all"] = sum(folders.values(), [])
    if not any(folders["all"]):
        sys.exit("no line was counted; is this a build with -DCHIT_COVERAGE=ON?")
    print("Line coverage")
    for folder, lines in folders.items():
        print(f"  {folder:20}{sum(lines) / len(lines):7.1%}{sum(lines):7} of {len(lines)}")


main()
