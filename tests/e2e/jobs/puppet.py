"""Runs each JSON string on standard input as Python, and answers with the value of `answer`."""

import json
import sys

names = {}
for line in sys.stdin:
    exec(compile(json.loads(line), "orders.py", "exec"), names)
    print(json.dumps(names.pop("answer", None)), flush=True)
