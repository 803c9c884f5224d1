"""Runs examples/replay.py on each command line that it is given, with one import of torch."""

import contextlib
import io
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3] / "examples"))

import replay

if any(Path().glob("*/rank-0_resources/*.cpp")):
    from torch._inductor import config

    config.cpp.vec_isa_ok = False  # As in the job.

run = replay.Replay.run


def run_and_note(self, call):
    result = run(self, call)
    if call[0]["name"] == "aten::item":
        outcome["item"] = result
    return result


replay.Replay.run = run_and_note
for line in sys.argv[1:]:
    sys.argv[1:], outcome, text = line.split(), {"item": None}, io.StringIO()
    with contextlib.redirect_stdout(text), contextlib.redirect_stderr(text):
        try:
            status = replay.main()
        except SystemExit as leaving:
            status = leaving.code
    print(json.dumps(outcome | {"status": status, "text": text.getvalue()}))
