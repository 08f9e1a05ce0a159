"""The upgrade of a pool from the last release, node by node under running jobs, by whichever kind of package."""

from typing import NamedTuple

from condor_tether import __version__
from harness import Job, in_parallel
from scenes import (
    ON_NODE_0,
    UNTIL_TOLD,
    detach,
    finish,
    journal,
    leave_on,
    new_tag,
    report,
    stays,
    tell,
    until,
    wait_census,
    wait_event,
    with_ranks,
)

NAMES = ["n1", "n2", "n3"]
ROUNDS = ("before", "after")


class Spread(NamedTuple):
    """A job that leaves a rank on each of the hosts and opens a master to it: at its start, and again when told."""

    job: Job
    tag: int
    lead: str
    hosts: list[str]

    def ranks(self, each):
        return dict.fromkeys(self.hosts, each)


def log_in_unless_sshd_reloads(host, tag):
    """A shell line that leaves a sleeper. The upgrade reloads sshd, which takes no connection for a moment."""
    return f"ssh {host} '{detach(tag)}' 2>said || grep -E 'Connection (refused|reset)' said"


def spread(pool, lead, hosts, **commands):
    def steps(name):
        masters = [f"ssh -MNf -S {name}-{host} {host}" for host in hosts]
        return "\n".join([leave_on(hosts, tag), *masters, f"touch {name}"])

    tag, (first, second) = new_tag(), ROUNDS
    script = f"{ON_NODE_0}set -e\n{steps(first)}\n{until('again')}\n{steps(second)}\n{UNTIL_TOLD}"
    return Spread(pool.submit(script, **(commands or {"on": lead})), tag, lead, hosts)


def wait_round(pool, jobs, name):
    for it in jobs:
        it.job.wait_file(name, 90)
        wait_census(pool, it.tag, it.ranks(ROUNDS.index(name) + 1))


def log_in_again_and_end(pool, jobs):
    """Meanwhile each job's owner leaves a process over each of its masters. Returns their tag and census."""
    hers = new_tag()

    def borrow_masters(it):
        ways = [
            f"ssh -S {it.job.dir}/{name}-{host} -o ProxyCommand=false {host}" for name in ROUNDS for host in it.hosts
        ]
        pool.host(it.lead).run(" && ".join(f"{ssh} '{detach(hers)}'" for ssh in ways), user=it.job.user)

    for it in jobs:
        stays(pool, it.tag, it.ranks(1), 0.5)
        tell(it.job, "again")
    wait_round(pool, jobs, "after")
    in_parallel(borrow_masters, jobs)
    for it in jobs:
        stays(pool, it.tag, it.ranks(2), 0)
        finish(pool, it.job, it.tag)
    return hers, {name: len(ROUNDS) * sum(name in it.hosts for it in jobs) for name in NAMES}


def ranks_known_to(host, jobs):
    """What its daemon says of each rank, but for what changes by itself."""
    commands = {f"sleep {it.tag}" for it in jobs}
    return {
        process["pid"]: (job["job"], job["owner"], job["attempt"], job["lead"], place["cgroup"], process["route"])
        for job in report(host, "ps")["jobs"]
        for place in job["places"]
        for process in place["processes"]
        if process["command"] in commands
    }


def upgrade_with_the_state_kept(pool, host, jobs, upgrade):
    known = ranks_known_to(host, jobs)
    assert len(known) == sum(host.name in it.hosts for it in jobs)
    assert report(host, "status")["version"] != __version__
    upgrade(host)
    status = report(host, "status")
    assert (status["version"], status["mode"]) == (__version__, "enforce")
    assert (now := ranks_known_to(host, jobs)) == known, f"{host.name} knew {known}, and now knows {now}"
    # The cgroups' labels would make up for a file that cannot be read.
    assert "is damaged" not in host.read("/var/log/condor/TetherLog")


def assert_story_is_whole(host, job):
    """The job has ended before the upgrade."""
    told = report(host, f"explain {job.id}", check=False)["events"]
    # Of the nodes' lines on the attempt's end, only the lead's is told.
    lines = [line for line in journal(host, job) if line["event"] != "attempt-ended"]
    assert {"login", "ended"} <= {line["event"] for line in lines}
    for line in lines:
        assert any(line.items() <= event.items() and event["text"] != line["event"] for event in told), (line, told)
    assert [row["ended"] for row in report(host, "audit", check=False)["jobs"] if row["job"] == job.id] == [1]


def upgrade_node_by_node(pool, hosts, upgrade):
    """Call `upgrade` on each of the hosts, which enforce with the last release and include n2.

    Returns a job that has ended before that, and the tag of the rank that it had on n2.
    """
    earlier, tag = with_ranks(pool, ["n2"], on="n1")
    finish(pool, earlier, tag)
    wait_event(pool.n2, earlier, "ended")
    lasting = [spread(pool, "n2", NAMES, nodes=["n2", "n1"]), spread(pool, "n1", ["n2", "n3"], on="n1", user="bob")]
    wait_round(pool, lasting, "before")

    peoples = []
    for host in hosts:
        # From every node to every other, so from old to new and from new to old.
        passing = [spread(pool, lead, [name for name in NAMES if name != lead]) for lead in NAMES]
        wait_round(pool, passing, "before")
        upgrade_with_the_state_kept(pool, host, lasting + passing, upgrade)
        peoples.append(log_in_again_and_end(pool, passing))
        for it in lasting:
            stays(pool, it.tag, it.ranks(1), 0)
    peoples.append(log_in_again_and_end(pool, lasting))

    assert_story_is_whole(pool.n2, earlier)
    for hers, left in peoples:
        stays(pool, hers, left, 0)
    return earlier, tag
