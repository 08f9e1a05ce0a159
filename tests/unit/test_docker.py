"""Finding a Docker-universe job's container, and what is reported while it is not found (case S9)."""

import http.server
import json
import os
import socketserver
import threading
from dataclasses import replace

import pytest

from condor_tether.condor.docker import Container, Containers
from condor_tether.daemon.telemetry.health import _may_work_unseen
from condor_tether.daemon.telemetry.job_ads import figures_of
from condor_tether.handles import Cgroup, Holding, Pid
from condor_tether.linux import processes
from condor_tether.ownership.model import actions
from condor_tether.ownership.model.facts import Starter
from unit.rig import ALICE, Rig, in_slot

OURS = processes.look(os.getpid()).pid  # stands for the container's first process
STARTER = Pid(10, OURS.start)


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """Its answers, and the paths that it was asked for."""
    answers, asked = {"/containers/json": [{"Id": "c0"}], "/containers/c0/json": {"State": {"Pid": OURS.number}}}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(answers[self.path.partition("?")[0]]).encode())

    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/socket")
    with socketserver.UnixStreamServer(f"{tmp_path}/socket", Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield answers, asked
        server.shutdown()


def test_a_container_is_found_by_its_starters_pid_unless_it_is_older_than_that_starter(engine):
    assert Containers().of(STARTER) == Container("c0", OURS)
    assert "_PID10%24" in engine[1][0]
    assert Containers().of(replace(STARTER, start=OURS.start + 1)) is None


def test_a_container_that_has_not_started_is_asked_for_again(engine):
    containers, state = Containers(), engine[0]["/containers/c0/json"]["State"]
    state["Pid"] = 0
    assert containers.of(STARTER) is None
    state["Pid"] = OURS.number
    assert containers.of(STARTER)


@pytest.mark.parametrize("answer", [{"message": "no"}, None, [{}]])
def test_an_engine_that_fails_is_left_alone_for_a_while(engine, answer):
    (answers, asked), containers = engine, Containers()
    answers["/containers/json"] = answer
    assert [containers.of(STARTER), containers.of(STARTER)] == [None, None]
    assert len(asked) == 1


def test_a_job_has_no_figures_and_cannot_stall_until_its_container_is_found():
    attempt, run = in_slot()
    # A sweep has caught the site's prepare hook, and taken it for the job.
    run.mains, run.holding = [], Holding().following([Pid(11, 1)])
    starter = Starter(run.starter, run.slot, "unused", [Pid(12, 1)], contained=True)
    rig = Rig("a", records=[attempt, run], answers={actions.FindStarters: lambda _: [starter]})
    rig.wait(31)
    assert figures_of(rig.node, run) == {}
    assert _may_work_unseen(run)

    starter = replace(starter, uid=ALICE.uid, cgroup=Cgroup("/docker/c0", 7))
    rig.wait(31)
    assert (run.uid, run.holding) == (ALICE.uid, Holding(starter.cgroup))
    assert "TetherCpuSeconds" in figures_of(rig.node, run)
