"""Makes a report of a test's capture, and reads the data in it."""

import re

from support import strict_json


class Report:
    def __init__(self, optap, *options):
        self.optap, self.path = optap, optap.folder / "report.html"
        optap("report", optap.capture, "-o", self.path, "--force", *options)
        text = re.search(rb'<script id="data"[^>]*>([^<]*)</script>', self.path.read_bytes())[1]
        self.data = strict_json(text)
        self.summary = self.data["summary"]["value"]
        self.timelines = {timeline["role"]: timeline for timeline in self.data["timelines"]}
