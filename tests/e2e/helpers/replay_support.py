"""Exports that stand alone, and what examples/replay.py makes of them."""

import json
import re
import shutil

from support import E2E


def set_aside(optap, name):
    """The export, whose execution trace moves to the folder `name`. The capture is deleted."""
    export = optap.export()
    (optap.folder / "out/et").rename(optap.folder / name)
    shutil.rmtree(optap.capture)
    return export


def copy_of(optap, name, copy):
    """The resources folder of the copy."""
    return shutil.copytree(optap.folder / name, optap.folder / copy) / "rank-0_resources"


class Replayed:
    def __init__(self, status, text, item):
        self.status, self.text, self.last_item = status, text, item
        # Pairs of a node's name and the reason.
        self.failed = re.findall(r"^failed: node \d+, '(.*?)': .(.*).$", text, re.MULTILINE)
        if status != 2:
            totals = map(int, re.findall(r" (\d+) ", text.splitlines()[-1]))
            self.ops, self.kernels, self.checked, failures = totals
            assert (status, failures) == (bool(self.failed), len(self.failed))


def replay(optap, *names, options=""):
    lines = (f"{name}/rank-0.json {options}" for name in names)
    output = optap.untraced([optap.python, E2E / "jobs/replays.py", *lines]).stdout
    return [Replayed(**json.loads(line)) for line in output.splitlines()]


def outermost_ops(nodes, step):
    def below(parent):
        for node in children.get(parent["id"], []):
            yield from [node] if node["op_schema"] or node["kernel_backend"] else below(node)

    children = {}
    for node in nodes.values():
        children.setdefault(node["ctrl_deps"], []).append(node)
    (root,) = (node for node in nodes.values() if node["name"] == f"ProfilerStep#{step}")
    return list(below(root))
