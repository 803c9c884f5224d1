"""Starts a real HTTP server with continuous batching, and puts load on it."""

import contextlib
import json
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCRIPT = Path(__file__).parents[1] / "jobs/model_server.py"
SECONDS_TO_ANSWER = 300
# The server is on this machine, whatever proxy the environment names.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    """`prefix` goes before the server's command. It writes into `folder`."""

    def __init__(self, folder, environment, prefix=()):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = unused.getsockname()[1]
        folder.mkdir(exist_ok=True)
        self.folder, self.log = folder, folder / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, SCRIPT, MODEL, "--port", str(self.port)],
                stdout=log,
                stderr=log,
                env=environment | {"SERVER_FOLDER": str(folder)},
            )

    def __enter__(self):
        deadline = time.monotonic() + SECONDS_TO_ANSWER
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return self
            time.sleep(0.1)
        self.process.kill()
        raise AssertionError(self.log.read_text())

    def __exit__(self, *failure):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(SECONDS_TO_ANSWER)

    def steps(self):
        """The engine's own record of its steps so far."""
        return [json.loads(line) for line in (self.folder / "steps").read_text().split("\n")[:-1]]

    def profile(self, is_on):
        """Has torch.profiler started or stopped, at the engine's next turn."""
        switch = self.folder / "profile"
        switch.touch() if is_on else switch.unlink()

    def ask(self, number, tokens):
        """The text of the answer, which depends only on the arguments."""
        question = f"Tell me a long story about {number} sheep" + ", and a dog" * (number % 4)
        body = {"model": MODEL, "messages": [{"role": "user", "content": question}]}
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}/v1/chat/completions",
            json.dumps(body | {"max_tokens": tokens, "temperature": 0}).encode(),
            {"Content-Type": "application/json"},
        )
        with DIRECT.open(request, timeout=SECONDS_TO_ANSWER) as reply:
            answer = json.load(reply)
        assert answer["usage"]["completion_tokens"] == tokens, answer
        return answer["choices"][0]["message"]["content"]

    def burst(self, lengths):
        """Sends a request for each number of tokens at once, and returns the seconds for all."""
        begin = time.monotonic()
        with ThreadPoolExecutor(len(lengths)) as clients:
            list(clients.map(self.ask, range(len(lengths)), lengths))
        return time.monotonic() - begin

    @contextlib.contextmanager
    def load(self, lengths):
        """Each client keeps asking. Gives the list of their answers, and fails if any did."""
        answers, is_over = [], threading.Event()

        def client(number, tokens):
            while not is_over.is_set():
                answers.append(self.ask(number, tokens))

        with ThreadPoolExecutor(len(lengths)) as pool:
            clients = [pool.submit(client, *one) for one in enumerate(lengths)]
            try:
                yield answers
            finally:
                is_over.set()
            for one in clients:
                one.result()
