"""What a sweep looks at, among real processes whose cgroup is made up."""

import itertools
import subprocess
from types import SimpleNamespace

import pytest

from condor_tether.daemon.sensors.sweep import Sweeper
from condor_tether.handles import Holding
from condor_tether.linux import holdings, processes


@pytest.fixture
def scene(monkeypatch):
    """The kernel gives a process's folder a new inode whenever it has dropped the old one from its cache."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        scene, inodes, look = SimpleNamespace(number=child.pid, inside=True, looks=0), itertools.count(), processes.look

        def counted(number):
            scene.looks += number == child.pid
            return look(number)

        monkeypatch.setattr(processes, "look", counted)
        monkeypatch.setattr(processes, "inodes", lambda: {child.pid: next(inodes)})
        monkeypatch.setattr(holdings, "numbers", lambda _: [child.pid] * scene.inside)
        sweeper = Sweeper(SimpleNamespace(in_a_jobs_cgroup=lambda _: False))
        asked = SimpleNamespace(holdings={"run": Holding()}, suspects={}, urgent_uids=(), marked_uids=())
        scene.sweep = lambda: sweeper._look(asked).outsiders
        yield scene


def test_a_jobs_process_is_looked_at_twice_however_often_its_inode_changes(scene):
    assert ([scene.sweep() for _ in range(5)], scene.looks) == ([[]] * 5, 2)


def test_one_that_leaves_is_reported_though_the_next_sweep_fails(scene, monkeypatch):
    scene.sweep()
    scene.inside = False
    with monkeypatch.context() as broken, pytest.raises(OSError):
        broken.setattr(processes, "real_uid", lambda _: open("/"))  # noqa: SIM115
        scene.sweep()
    assert [(it.pid.number, it.formerly_in) for it in scene.sweep()] == [(scene.number, "run")]
    assert scene.sweep() == []
