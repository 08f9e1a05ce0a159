"""Runs inside the VM, and answers the harness on a virtio port: one JSON object a line, in any order.

It is no login, so it works whatever a test does to sshd, PAM or the network.
"""

from __future__ import annotations

import glob
import json
import threading
import time
import traceback

from .execute import decode, execute
from .procfs import list_processes


def read(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return decode(file.read())
    except (FileNotFoundError, ProcessLookupError):
        return None


CALLS = {"execute": execute, "processes": list_processes, "read": read}


def main() -> None:
    while not (ports := glob.glob("/dev/vport*")):
        time.sleep(0.05)
    writing = threading.Lock()
    with open(ports[0], "r+b", buffering=0) as port, open(port.fileno(), "wb", closefd=False) as replies:

        def answer(number: int, name: str, arguments: list[object]) -> None:
            try:
                reply = {"number": number, "result": CALLS[name](*arguments)}
            except OSError:
                reply = {"number": number, "error": traceback.format_exc()}
            with writing:
                replies.write(json.dumps(reply).encode() + b"\n")
                replies.flush()

        with open(port.fileno(), "rb", closefd=False) as requests:
            for line in requests:
                threading.Thread(target=answer, kwargs=json.loads(line), daemon=True).start()


if __name__ == "__main__":
    main()
