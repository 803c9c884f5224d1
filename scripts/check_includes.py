"""Holds each include against the table of folders in docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# What the files under each folder may include. The first folder that fits counts.
ALLOWED = {
    "formats/wire/": ("formats/wire/",),
    "formats/": ("formats/",),
    "preload/": ("preload/", "formats/wire/"),
    "collector/": ("collector/", "formats/"),
    "tools/": ("tools/", "collector/", "formats/"),
    "examples/": (),
}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')


def faults_in(name: str) -> Iterator[str]:
    folder = next(folder for folder in ALLOWED if name.startswith(folder))
    for number, line in enumerate((ROOT / name).read_text().splitlines(), 1):
        if not (found := INCLUDE.match(line)):
            continue
        quote, header = found.groups()
        if ".." in header or not (ROOT / header).is_file():
            if quote == '"':
                yield f"{name}:{number}: {header} is not spelt from the repository's root"
        elif not header.startswith(ALLOWED[folder]):
            yield f"{name}:{number}: {folder} may not include {header}"


def main() -> int:
    paths = {path for folder in ALLOWED for path in (ROOT / folder).rglob("*.[ch]pp")}
    faults = [fault for path in sorted(paths) for fault in faults_in(str(path.relative_to(ROOT)))]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
