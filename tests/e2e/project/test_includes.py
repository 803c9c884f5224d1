"""The check of includes refuses what the architecture forbids."""

import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.parametrize(
    ("includes", "fault"),
    [
        ({"tools/a/x": "tools/b/x", "tools/b/x": "formats/c/x"}, ""),
        ({"formats/a/x": "collector/x"}, "formats/ may not include collector/x.hpp"),
        ({"tools/export/x": "collector/store/x"}, "may not include collector/store/x.hpp"),
        ({"tools/x": "tools/a/x", "tools/a/y": "tools/y"}, "tools/a/ includes tools/, which leads"),
        (
            {"tools/a/x": "tools/b/x", "tools/b/y": "tools/c/x", "tools/c/y": "tools/a/y"},
            "tools/b/y.hpp:1: tools/b/ includes tools/c/, which leads back",
        ),
    ],
)
def test_includes_go_one_way(tmp_path, includes, fault):
    for name in {*includes, *includes.values()}:
        path = tmp_path / f"{name}.hpp"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#include "{includes[name]}.hpp"\n' if name in includes else "")
    command = [sys.executable, ROOT / "scripts/check_includes.py", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, fault in result.stderr) == (int(bool(fault)), True)
