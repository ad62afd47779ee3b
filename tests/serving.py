"""A server for tests: in this process without a socket, or as a process on loopback."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
from starlette.testclient import TestClient

from histocl.serve.app import make_app
from histocl.serve.options import ServeOptions
from histocl.serve.service import Service

TOKEN = "a-token-for-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
_QUICK = (
    "from histocl.serve import inbox; inbox.STILL_SECONDS = 0; import histocl.cli as c; c.main()"
)


class Client:
    """The calls that a lab's system makes."""

    def __init__(self, http):
        self.http = http

    def send(self, path, name=None, **fields):
        files = {"file": (name or path.name, path.read_bytes())}
        return self.http.post("/api/cases", files=files, data=fields)

    def answered(self, path, name=None, **fields):
        return self.send(path, name, **fields).raise_for_status().json()

    def review(self, case, label, task="lung", reviewer="Dr. A"):
        said = {"task": task, "label": label, "reviewer": reviewer}
        return self.http.put(f"/api/cases/{case['id']}/review", json=said)

    def cases(self):
        return self.http.get("/api/cases?limit=1000").json()["cases"][::-1]

    def settled(self, count):
        """The cases, once there are so many and none is queued."""
        for _ in range(600):
            if len(found := self.cases()) >= count and all(c["state"] != "queued" for c in found):
                return found
            time.sleep(0.1)
        raise TimeoutError(found)


def in_process(model, folder, **options):
    client = Client(None)
    client.service = Service(ServeOptions(model=model, cases=folder, **options))
    app = make_app(client.service, TOKEN)
    client.http = TestClient(app, "http://127.0.0.1:8000", headers=BEARER)
    return client


@contextmanager
def in_a_process(*words):
    """The command, which does not wait for a file in the inbox to be still."""
    command = [sys.executable, "-c", _QUICK, "serve", *map(str, words), "--port", "0"]
    env = {**os.environ, "HISTOCL_TOKEN": TOKEN}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())[0]
            with httpx.Client(
                base_url=address, headers=BEARER, trust_env=False, timeout=60
            ) as http:
                client = Client(http)
                client.process, client.address = process, address
                yield client
        finally:
            process.kill()
