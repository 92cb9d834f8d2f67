"""What the OpenStack processes of the lab share."""

import json
import os
import socketserver
import threading
import time
import urllib.request
from pathlib import Path
from wsgiref.simple_server import WSGIServer, make_server
from wsgiref.types import WSGIApplication

STATE = Path(os.environ["LAB_STATE"])


class _Server(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 128


def config_args(project: str) -> list[str]:
    return ["--config-file", str(STATE / f"{project}.conf")]


def serve(name: str, app: WSGIApplication) -> None:
    """Answer on the loopback port that the lab chose for `name`."""
    port = int(os.environ[f"LAB_PORT_{name.upper()}"])
    server = make_server("127.0.0.1", port, app, server_class=_Server)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def wait_for(*names: str) -> None:
    while not all((STATE / f"{name}.ready").exists() for name in names):
        time.sleep(0.1)


def stay(name: str) -> None:
    """Tell the lab that this process is ready, and run until it is ended."""
    (STATE / f"{name}.ready").touch()
    threading.Event().wait()


def hardware(action: str, **arguments: str | int) -> None:
    """Have the lab do what a hypervisor or a storage array would."""
    request = urllib.request.Request(
        os.environ["LAB_HARDWARE"],
        data=json.dumps({"action": action, **arguments}).encode(),
        headers={"Content-Type": "application/json"},
    )
    urllib.request.urlopen(request).close()
