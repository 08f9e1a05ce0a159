"""No request on the local socket breaks the daemon, whether it comes from a starter's child or from anywhere else."""

import itertools
import json
import os
import random
import shutil
import subprocess
import sys

from arbitrary import SCALE, texts
from condor_tether.client.channel import SOCKET_PATH
from kernel.real_daemon import running_daemon

VERBS = (
    "start failed prepare update exit session sshrc ps unowned why journal catch-up end end-job ended slot-ads status "
)
VERBS += "ping preview switched"
FIELDS = "hint chirp job_pids errno script culprit user connection marker ticket pid job confirm version host switch"
PLAUSIBLE = ["", "1", "2", "1.0", "-1", "9" * 30, "9" * 3000, "1e999", "nan", "\u00b2", "\u0663", "\ud800", "site"]
PLAUSIBLE += ["root", "enforce", "restart", "127.0.0.1 1 127.0.0.1 22", "::1%lo 0 ::1 65536", "127.0.0.1 1 x", "a@here"]
# Each line of its input is one request. Each client is another user, so that none runs out of his share.
CLIENT = f"""
import os, socket, sys
os.seteuid(3000 + os.getpid())
for line in sys.stdin:
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.settimeout(60), daemon.connect({SOCKET_PATH!r})
        daemon.sendall(bytes.fromhex(line)[:4096] + b"\\n")
        print(daemon.makefile("rb").read().hex())
"""


def requests(count):
    chance, junk = random.Random(SCALE), texts(20 * count, b"1", b"127.0.0.1", b"\\u0000", b'"v":1')
    for _ in range(count * SCALE):
        fields = {"v": 1, **chance.choice([{}, {"lines": "yes"}]), "verb": chance.choice(VERBS.split())}
        for name in chance.sample(FIELDS.split(), 12) + chance.choices(["v", "verb", "other"], [1, 1, 30]):
            values = [chance.choice(PLAUSIBLE), os.fsdecode(next(junk)), chance.choice([None, 1e300, [[]], {"v": 2}])]
            fields[name] = chance.choices(values, [10, 6, 1])[0]
        line = bytearray(json.dumps(fields, separators=(",", ":")).encode())
        if chance.random() < 0.1:
            start = chance.randrange(len(line))
            line[start : start + chance.choice([0, 1, 5000])] = next(junk)
        yield bytes(line).replace(b"\n", b"")


def test_arbitrary_requests():
    for name in ("condor_startd", "condor_starter"):
        shutil.copy("/bin/sh", f"/run/{name}")
    client = [sys.executable, "-IS", "-c", CLIENT]
    starter = ["/run/condor_starter", "-c", '"$@"; true', "starter", *client]
    startd = ["/run/condor_startd", "-c", '"$@"; true', "startd", *starter]
    lines, runs = requests(200), 0
    with running_daemon():
        for command in itertools.cycle([startd, client]):
            if not (batch := list(itertools.islice(lines, 100))):
                break
            text = "\n".join(line.hex() for line in batch)
            answers = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
            assert len(answers.split()) == len(batch)
            for line, answer in zip(batch, map(bytes.fromhex, answers.split())):
                last = answer.split(b"\n")[-2]
                assert last == b"end" or json.loads(last).get("error") != "internal", line
                if b"run " in answer[:200] or b'"run":' in answer[:200]:
                    assert command is startd
                    runs += 1
    assert runs
