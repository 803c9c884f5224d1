"""Drives a headless Chromium over its debugging pipe. It opens local files only."""

import base64
import contextlib
import json
import os
import select
import shutil
import subprocess

from support import PATIENCE

CHROMIUM = shutil.which("chromium")

FLAGS = [
    *("--headless", "--remote-debugging-pipe", "--no-first-run", "--disable-gpu"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-extensions", "--disable-breakpad", "--disable-dev-shm-usage", "--hide-scrollbars"),
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"),
    # Chromium does not start as root with its sandbox.
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
FRAMES = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
COMPLAINTS = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
CONTROL = 2


class Browser:
    def __init__(self, folder):
        # It takes commands on descriptor 3, and answers on 4.
        self.process = subprocess.Popen(
            [
                *("sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >chromium.log 2>&1', "sh"),
                *(CHROMIUM, *FLAGS, f"--user-data-dir={folder}/profile", "about:blank"),
            ],
            cwd=folder,
            env=os.environ | {"HOME": str(folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.log = folder / "chromium.log"
        self.unread, self.events, self.calls, self.session = b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE)
        self.process.kill()
        self.process.stdout.close()

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "timed out"
            chunk = self.process.stdout.read(1 << 20)
            assert chunk, self.log.read_text()
            self.unread += chunk
        message, _, self.unread = self.unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self.receive()).get("id") != self.calls:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def open(self, path, scheme="light", width=1280, height=900):
        self.url, self.events = path.as_uri(), []
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        preference = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[preference])
        self.call("Page.navigate", url=self.url)
        while not self.seen("Page.loadEventFired") or self.run("location.href") != self.url:
            self.receive()
        self.settle()

    def check_quiet(self):
        """Since it opened, the page has logged nothing, asked for nothing and raised no dialog."""
        self.settle()
        assert self.seen(*COMPLAINTS, "Page.javascriptDialogOpening") == []
        assert [one["request"]["url"] for one in self.seen("Network.requestWillBeSent")] == [
            self.url
        ]

    def run(self, source):
        answer = self.call(
            "Runtime.evaluate", expression=source, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer["exceptionDetails"]
        return answer["result"].get("value")

    def settle(self):
        self.run(FRAMES)

    def each(self, selector, source):
        """The value of `source` for each element, which it knows as `it`."""
        return self.run(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(it => {source})"
        )

    def texts(self, selector):
        return self.each(selector, "it.textContent")

    def text(self, selector):
        return " ".join(self.texts(selector))

    def rows(self, section):
        return self.each(f"{section} tbody tr", "[...it.cells].map(cell => cell.textContent)")

    def box_of(self, selector, text=""):
        """Scrolls to the first element whose text starts so, and gives its place in the window."""
        return self.run(f"""(() => {{
            const it = [...document.querySelectorAll({json.dumps(selector)})]
                .find(one => one.textContent.startsWith({json.dumps(text)}));
            it.scrollIntoView({{block: "center"}});
            return it.getBoundingClientRect().toJSON();
        }})()""")

    def mouse(self, kind, x, y, **more):
        self.call("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, **more)

    def click_at(self, x, y, count=1):
        for kind in ("Pressed", "Released"):
            self.mouse(kind, x, y, button="left", clickCount=count)
        self.settle()

    def click(self, selector, text=""):
        box = self.box_of(selector, text)
        self.click_at(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def tip_at(self, x, y):
        self.mouse("Moved", x, y)
        self.settle()
        return self.texts("#tip:not([hidden]) div")

    def type(self, selector, text):
        self.click(selector)
        self.call("Input.insertText", text=text)

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
