"""A daemon that answers as the test tells it to, and answers to try on its clients."""

import contextlib
import json
import random
import socket
import threading
from pathlib import Path

RUN_DIR = Path("/run/condor-tether")


class FakeDaemon:
    """It refuses connections, as a dead daemon's socket does, until `hang` or `answer`."""

    def __init__(self, name):
        self.requests = []
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.bind(str(RUN_DIR / name))
        (RUN_DIR / name).chmod(0o666)
        self._thread = None

    def hang(self, backlog=16):
        self.socket.listen(backlog)

    def answer(self, *answers, backlog=16):
        """One for each connection: bytes, pieces to send one by one, or a function that is given the connection."""
        self.socket.listen(backlog)
        self._thread = threading.Thread(target=self._serve, args=[answers])
        self._thread.start()

    def close(self):
        self.socket.shutdown(socket.SHUT_RDWR)
        if self._thread:
            self._thread.join()
        self.socket.close()

    def _serve(self, answers):
        for answer in answers:
            with contextlib.suppress(OSError), self.socket.accept()[0] as connection:
                if callable(answer):
                    answer(connection)
                    continue
                with connection.makefile("rb") as file:
                    self.requests.append(json.loads(file.readline() or "null"))
                for piece in [answer] if isinstance(answer, bytes) else answer:
                    connection.sendall(piece)


def waited():
    """Milliseconds that the last program spent waiting, by the clock of clock.c."""
    file = Path("waited")
    steps = file.read_text().split() if file.exists() else [0]
    file.unlink(missing_ok=True)
    return int(steps[-1])


def mutations(lines, size, count, seed=1):
    """Answers made of these lines, most of them damaged, and some close to the `size` of a client's buffer."""
    chance = random.Random(seed)
    for _ in range(count):
        answer = bytearray(b"".join(chance.choices(lines, k=chance.randrange(5))) + b"end\n")
        if chance.random() < 0.15:
            answer[:0] = b"x" * (size - len(answer) + chance.randint(-5, 2)) + b"\n"
        for _ in range(chance.choice([0, 1, 1, 2, 5])):
            start = chance.randrange(len(answer) + 1)
            junk = chance.choice([b"", b"\n", b"\0", b" ", b"=", b"%n%s", b"end\n", b"wait\n", chance.randbytes(2)])
            answer[start : start + chance.choice([0, 0, 1, 3, size])] = junk
        yield b"wait\n" * chance.choice([0, 0, 1, 4000]) + bytes(answer)


def in_pieces(answer, seed):
    chance = random.Random(seed)
    cuts = sorted(chance.choices(range(len(answer) + 1), k=3))
    return [answer[start:end] for start, end in zip([0, *cuts], [*cuts, len(answer)])]
