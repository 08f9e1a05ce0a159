"""Keep the queue full of mixed jobs, and tell what has become of them."""

import re
from pathlib import Path

from harness import USERS, wait_for

SCRIPT = Path(__file__).with_name("job.sh").read_text()
# The share of each kind. One parallel job comes with every other batch.
KINDS = {"plain": 40, "detached": 12, "attached": 6, "stubborn": 6, "removed": 6, "hop": 4}
# These wait until every worker is upgraded, since the last release cannot tell whose they are.
INDIRECT_KINDS = {
    **{"shared": 6, "proxy": 3, "jump": 3, "jump-by-head": 3},
    **{"jump-master": 4, "remote-tunnel": 4, "local-tunnel": 3},
}
BATCH, QUEUED = 40, 80
# Every other batch then also has a job array of this size, whose jobs all use one master.
ARRAY = 10
# A schedd and a startd behind CCB can wait for each other for minutes.
PATIENCE = 600
STRANDED_AFTER = 180
COMMON = """executable = job
should_transfer_files = NO
environment = PATH=/usr/bin
job_max_vacate_time = 1
job_lease_duration = 60
"""
VANILLA = """arguments = $(kind) $(seconds) $(first) $(second)
periodic_remove = "$(kind)" == "removed" && JobStatus == 2 && time() - JobCurrentStartDate > 1 + $(seconds)
queue kind, seconds, first, second from (
{}
)
"""
ON_ONE_MASTER = 'requirements = Machine == "{}"\narguments = {}\nqueue {}\n'
PARALLEL = "universe = parallel\nmachine_count = 2\narguments = {}\nqueue\n"


class Jobs:
    def __init__(self, pool, random):
        self._pool, self._random = pool, random
        self.submitted, self.stranded, self.may_share = 0, 0, False
        for user in USERS:
            pool.head.run("mkdir soak && cat >soak/job && chmod +x soak/job", user=user, input=SCRIPT)

    def _ask(self, line, **options):
        return self._pool.head.run(line, timeout=PATIENCE, **options)

    def queued(self):
        """Those that are held never leave by themselves."""
        answer = self._ask("condor_q -allusers -constraint 'JobStatus != 5' -af ClusterId", check=False)
        return len(answer.stdout.split()) if answer.returncode == 0 else QUEUED

    def remove_stranded(self):
        """After such faults, HTCondor 25's schedd can lose track of its claims, and never start a parallel job."""
        stranded = f"JobUniverse == 11 && JobStatus == 1 && time() - EnteredCurrentStatus > {STRANDED_AFTER}"
        for cluster in self._ask(
            f"condor_q -allusers -constraint '{stranded}' -af ClusterId", check=False
        ).stdout.split():
            self.stranded += self._ask(f"condor_rm {cluster}", check=False).returncode == 0

    def top_up(self, until):
        if self.submitted < until and self.queued() < QUEUED:
            count, user = min(BATCH, until - self.submitted), self._random.choice(sorted(USERS))
            parallel = count > 1 and self._random.random() < 0.5
            array = ARRAY * (self.may_share and count == BATCH and self._random.random() < 0.5)
            kinds = {**KINDS, **(INDIRECT_KINDS if self.may_share else {})}
            chosen = self._random.choices([*kinds], [*kinds.values()], k=count - parallel - array)
            self._submit(user, VANILLA.format("\n".join(map(self._arguments, chosen))))
            if parallel:
                self._submit(user, PARALLEL.format(self._arguments("parallel")))
            if array:
                source = self._random.choice(self._pool.workers).fqdn
                self._submit(user, ON_ONE_MASTER.format(source, self._arguments("array"), array))
            self.submitted += count

    def begin_to_share(self):
        """Each user opens a master from each worker to each, for the job arrays."""
        masters = " && ".join(f"ssh -MNf -S soak/owners-%l-%h {host.name}" for host in self._pool.workers)
        for user in USERS:
            self._pool.each(masters, user=user)
        self.may_share = True

    def _arguments(self, kind):
        hosts = [host.name for host in self._random.choices(self._pool.workers, k=2)]
        return f"{kind} {self._random.randint(0, 3)} {' '.join(hosts)}"

    def _submit(self, user, description):
        def is_taken():
            done = self._ask("cd soak && condor_submit", user=user, input=COMMON + description, check=False)
            if done.returncode:
                print(done.stderr, end="")
            return done.returncode == 0

        wait_for(is_taken, "the schedd, which may have crashed, to take a job", PATIENCE)

    def failed(self):
        """Those that are held, or have exited with an error."""
        fields = "-af:j Args Arguments ExitCode ExitSignal HoldReason LastRemoteHost CompletionDate"
        held = f"condor_q -allusers -constraint 'JobStatus == 5' {fields}"
        wrong = f"condor_history -constraint 'JobStatus == 4 && ExitCode =!= 0' {fields}"
        return self._ask(f"{held}; {wrong}").stdout.splitlines()

    def sleepers(self):
        processes = [(host, process) for host in self._pool.workers for process in host.processes()]
        return [(host, process) for host, process in processes if re.fullmatch(r"sleep 9\d{17}", process.args)]

    def lines_of(self, name):
        texts = [self._pool.read_home(f"/home/{user}/soak/{name}") or "" for user in USERS]
        return [line for text in texts for line in text.splitlines()]


def began(tag):
    """A sleeper's tag holds the time at which its run began."""
    return int(tag[1:-1]) / 1e6
