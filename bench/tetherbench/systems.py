"""The three contenders, behind one interface. A job is a bash script of alice's that runs on its first node."""

from harness import wait_for
from scenes import ON_NODE_0, starter_of

from .cluster import PORTS


class System:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.ssh = f"ssh -p {PORTS[name]}"

    def take_turn(self):
        """Make this the only system that acts, and its sshd the one that a plain `ssh` reaches."""
        self.cluster.tether(self.name == "tether")
        for host in self.cluster.hosts:
            host.write("/etc/ssh/ssh_config.d/bench.conf", f"Port {PORTS[self.name]}\n")


class Condor(System):
    def submit(self, script, nodes):
        if len(nodes) == 1:
            return self.cluster.submit(script, on=nodes[0])
        return self.cluster.submit(ON_NODE_0 + script, nodes=nodes)

    def submit_many(self, script, count, requirements="true", **commands):
        directory = self.cluster.new_directory()
        self.cluster.head.write(f"{directory}/job", f"#!/bin/bash\n{script}\n", 0o755)
        commands = {"executable": "job", "should_transfer_files": "NO", "requirements": requirements, **commands}
        description = "".join(f"{name} = {value}\n" for name, value in commands.items()) + f"queue {count}\n"
        self.cluster.head.run(f"cd {directory} && condor_submit", user="alice", input=description)
        return self.cluster.outside(directory)

    def submit_many_on(self, host, script, count):
        return self.submit_many(script, count, requirements=f'Machine == "{host.fqdn}"')

    def supervisor(self, job, host):
        return starter_of(host, job)


class Slurm(System):
    def submit(self, script, nodes):
        return self._sbatch(script, f"--nodes {len(nodes)} --nodelist {','.join(nodes)} --output out")

    def submit_many_on(self, host, script, count):
        return self._sbatch(script, f"--array 1-{count} --nodelist {host.name} --output /dev/null").path

    def supervisor(self, job, host):
        return next(process.pid for process in host.processes() if f"[{job.id}.batch]" in process.args)

    def _sbatch(self, script, options):
        directory = self.cluster.new_directory()
        line = f"cd {directory} && sbatch --parsable {options}"
        answer = self.cluster.head.run(line, user="alice", input=f"#!/bin/bash\n{script}\n")
        return SlurmJob(self.cluster, answer.stdout.strip(), directory)


class SlurmJob:
    """As much of the harness's Job as the measures use."""

    def __init__(self, cluster, number, directory):
        self._head, self.id, self.dir, self.path = cluster.head, number, directory, cluster.outside(directory)

    def wait_file(self, name, timeout=120):
        wait_for((self.path / name).exists, f"Slurm's job {self.id} to write {name}", timeout)

    def remove(self):
        self._head.run(f"scancel {self.id}", user="alice")

    def wait_done(self, timeout=90):
        queued = "squeue --noheader --format %i"
        wait_for(lambda: self.id not in self._head.run(queued).stdout.split(), f"Slurm's job {self.id} to end", timeout)


def contenders(cluster):
    return Condor(cluster, "stock"), Condor(cluster, "tether"), Slurm(cluster, "slurm")
