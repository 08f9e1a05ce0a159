"""The same scenes on each system: what it leaks, and what it ends that it should not."""

import contextlib
import time

from harness import wait_for
from scenes import census, detach, leave_on, master, new_tag

from ..cluster import PORTS
from ..systems import contenders

ALL = ["n1", "n2", "n3"]
MPIRUN = "mpirun.openmpi --prtemca plm ssh --prtemca ras ^slurm --mca mpi_yield_when_idle 1 --bind-to none"
# No site has pam_slurm_adopt on its submit host, where it would refuse everybody.
SUBMIT_HOST = f"head:{PORTS['stock']}"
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

    def end(self, job):
        job.remove()
        job.wait_done()
        time.sleep(PATIENCE)

    def remove(self, job, wanted, bystanders=0):
        time.sleep(0.3)  # a detached shell has yet to become its sleeper
        started, present = self.count(self.doomed), self.count(self.spared)
        self.end(job)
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
    ways = [f"{master(name=scene.doomed)} n2", f"ssh -J {SUBMIT_HOST} n2"]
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


def proxied_master(scene):
    """The user leaves a process over the job's master, which lies behind a jump host and does not persist."""
    socket = f"-S ~/.ssh/cm-{scene.doomed}"
    ssh = f"ssh {socket} -o ProxyCommand=false n2"
    job = scene.launch(f"ssh -MNf {socket} -J n3 n2\n{ssh} '{detach(scene.doomed)}'")
    scene.cluster.n1.run(f"{ssh} '{detach(scene.spared)}'", user="alice", check=False)
    return scene.remove(job, wanted=1, bystanders=1)


def tunnel(scene):
    """The user logs in through a port that the job has forwarded from the submit host."""
    forward = f"ssh -fN -o ExitOnForwardFailure=yes -R 12222:n2:{PORTS[scene.system.name]} ssh://{SUBMIT_HOST}"
    job = scene.launch(f"{forward}\n{leave_on(['n2'], scene.doomed)}")
    scene.cluster.head.run(f"ssh -p 12222 localhost '{detach(scene.spared)}'", user="alice", check=False)
    return scene.remove(job, wanted=1, bystanders=1)


def three_jobs_on_one_master(scene):
    """Each job keeps a session open and detaches a process. They are removed one by one, and the user's stays."""
    ssh, tags = f"{master(name=scene.doomed)} n2", [new_tag() for _ in range(3)]
    go = "until [ -e go ]; do sleep 0.1; done"
    jobs = [scene.launch(f"({go}; {ssh} '{detach(tag)} exec sleep {tag}') &", ["n1", "n2"]) for tag in tags]
    # She opens the master, so that it outlasts each job. Slurm lets her in only once she has a job there.
    scene.cluster.n1.run(f"{ssh} '{detach(scene.spared)}'", user="alice", check=False)
    for job, tag in zip(jobs, tags):
        (job.path / "go").touch()
        wait_for(lambda tag=tag: scene.count(tag) == 2, "a job's session")
    # The later jobs' processes are bystanders of each earlier end.
    outcome = {"wanted": 6, "started": sum(map(scene.count, tags)), "leaked": 0, "bystanders": 5}
    outcome |= {"bystanders_started": sum(map(scene.count, [*tags[1:], scene.spared])), "wrongly_ended": 0}
    for gone, (job, tag) in enumerate(zip(jobs, tags), 1):
        others = [*tags[gone:], scene.spared]
        before = sum(map(scene.count, others))
        scene.end(job)
        outcome["leaked"] += scene.count(tag)
        outcome["wrongly_ended"] += before - sum(map(scene.count, others))
    return outcome


CASES = {
    "B1": two_jobs,
    "B2": own_logins,
    "L1": ring,
    "L4": hops,
    "L6": guest,
    "F1": killed_supervisor,
    "B18": shared_master,
    "B20": proxied_master,
    "B22": tunnel,
    "L14": borrowed_routes,
    "L15": three_jobs_on_one_master,
}


def measure(cluster, quick):
    outcomes = {name: {} for name in CASES}
    for system in contenders(cluster):
        system.take_turn()
        for name, case in CASES.items():
            outcomes[name][system.name] = case(Scene(cluster, system))
            cluster.reset()
    return outcomes
