"""The same scenes on each system: what it leaks, and what it ends that it should not."""

import contextlib
import time

from harness import wait_for
from scenes import census, detach, leave_on, master, new_tag

from ..systems import contenders

ALL = ["n1", "n2", "n3"]
MPIRUN = "mpirun.openmpi --prtemca plm ssh --prtemca ras ^slurm --mca mpi_yield_when_idle 1 --bind-to none"
# A leak is what is still there this long after the job has left the queue.
PATIENCE = 2
RESTART_SECONDS = 30


class Scene:
    def __init__(self, cluster, system):
        self.cluster, self.system = cluster, system
        self.doomed, self.spared = new_tag(), new_tag()

    def count(self, tag):
        return sum(census(self.cluster, tag).values())

    def launch(self, script, nodes=ALL):
        job = self.system.submit(f"{script}\ntouch launched; sleep 600", nodes)
        job.wait_file("launched", 120)
        return job

    def remove(self, job, wanted, bystanders=0):
        time.sleep(0.3)  # a detached shell has yet to become its sleeper
        started, present = self.count(self.doomed), self.count(self.spared)
        job.remove()
        job.wait_done()
        time.sleep(PATIENCE)
        return {
            "wanted": wanted,
            "started": started,
            "leaked": self.count(self.doomed),
            "bystanders": bystanders,
            "bystanders_started": present,
            "wrongly_ended": present - self.count(self.spared),
        }


def two_jobs(scene):
    # The older one is removed, and logs in last: a guess at the newest job would be wrong.
    older = scene.launch(f"(until [ -e go ]; do sleep 0.1; done\n{leave_on(ALL, scene.doomed)}\ntouch done) &")
    scene.launch(leave_on(ALL, scene.spared))
    (older.path / "go").touch()
    older.wait_file("done")
    return scene.remove(older, wanted=3, bystanders=3)


def own_logins(scene):
    job = scene.launch(leave_on(ALL, scene.doomed))
    for source in (scene.cluster.head, scene.cluster.n3):
        source.run(f"ssh n2 tmux -L {source.name} new-session -d sleep {scene.spared}", user="alice", check=False)
    return scene.remove(job, wanted=3, bystanders=2)


def ring(scene):
    return scene.remove(scene.launch(leave_on(ALL, scene.doomed)), wanted=3)


def hops(scene):
    hop = f"cat >hop <<'END'\n{MPIRUN} --host n3:1,n1:1 rank-openmpi '{detach(scene.doomed)}'\nEND\n"
    return scene.remove(scene.launch(hop + "ssh n2 sh $PWD/hop; ssh n2 sh $PWD/hop"), wanted=4)


def guest(scene):
    return scene.remove(scene.launch(leave_on(["n2", "n3"], scene.doomed), ["n1"]), wanted=2)


def killed_supervisor(scene):
    host = scene.cluster.n1
    # A second run counts what is left of the first, before it does anything else.
    again = f"mkdir once || {{ ssh n2 pgrep -cfx \"'sleep {scene.doomed}'\" >count; mv count again; exec sleep 600; }}"
    job = scene.launch(f"{again}\n{leave_on(ALL, scene.doomed)}")
    time.sleep(0.3)
    started, restarted = scene.count(scene.doomed), job.path / "again"
    host.run(f"kill -KILL {scene.system.supervisor(job, host)}")
    with contextlib.suppress(TimeoutError):
        wait_for(restarted.exists, "the restart", RESTART_SECONDS)
    story = {"restarted": restarted.exists(), "alive_before_removal": scene.count(scene.doomed)}
    if story["restarted"]:
        story["met_by_the_new_run_on_n2"] = int(restarted.read_text())
    return {**scene.remove(job, wanted=3), "started": started, **story}


def shared_master(scene):
    """Another job and the user herself each leave a process over the master that the job has opened."""
    ssh = f"{master(name=scene.doomed)} n2"
    job = scene.launch(f"{ssh} '{detach(scene.doomed)}'")
    scene.launch(f"{ssh} '{detach(scene.spared)}'")
    scene.cluster.n1.run(f"{ssh} '{detach(scene.spared)}'", user="alice", check=False)
    return scene.remove(job, wanted=1, bystanders=2)


def borrowed_routes(scene):
    """The job leaves one process over the user's master and one through the submit host. She leaves one by each too."""
    ways = [f"{master(name=scene.doomed)} n2", "ssh -J head n2"]
    job = scene.launch(
        "(until [ -e go ]; do sleep 0.1; done\n"
        + "".join(f"{ssh} '{detach(scene.doomed)}'\n" for ssh in ways)
        + "touch done) &"
    )
    for ssh in ways:
        scene.cluster.n1.run(f"{ssh} '{detach(scene.spared)}'", user="alice", check=False)
    (job.path / "go").touch()
    job.wait_file("done")
    return scene.remove(job, wanted=2, bystanders=2)


CASES = {
    "B1": two_jobs,
    "B2": own_logins,
    "L1": ring,
    "L4": hops,
    "L6": guest,
    "F1": killed_supervisor,
    "B18": shared_master,
    "L14": borrowed_routes,
}


def measure(cluster, quick):
    outcomes = {name: {} for name in CASES}
    for system in contenders(cluster):
        system.take_turn()
        for name, case in CASES.items():
            outcomes[name][system.name] = case(Scene(cluster, system))
            cluster.reset()
    return outcomes
