"""Cases L1 to L9: however a job reaches other nodes, nothing of it outlives it."""

import re
import subprocess

import pytest

from harness import Job, wait_for
from harness.layers import layer_of
from loads import install_burn
from scenes import (
    DOCS,
    ON_NODE_0,
    UNTIL_TOLD,
    census,
    detach,
    journal,
    leave_on,
    new_tag,
    of_user,
    remove,
    report,
    sleepers,
    stays,
    tell,
    wait_census,
)

ALL = ["n1", "n2", "n3"]
ONE_EACH = dict.fromkeys(ALL, 1)
# A radix of 1 makes each daemon start the next, which is the tree spawn of a large job. Forky's Open MPI 6 has 2 as
# its least, so with three workers its tree stays flat.
MPIRUN = "mpirun.openmpi --mca routed_radix 1 --prtemca rml_base_radix 1 --mca mpi_yield_when_idle 1 --bind-to none"


def test_l1_a_ring_of_detached_daemons_ends_with_the_job(outcome, bystander):
    pool, tag = outcome.pool, new_tag()
    job = pool.submit(f"{ON_NODE_0}{leave_on(ALL, tag)}\nsleep 600", nodes=ALL)
    wait_census(pool, tag, ONE_EACH)
    remove(pool, job)
    outcome.after_the_job(tag, ONE_EACH)


def test_l2_32_open_mpi_ranks_end_and_the_users_other_job_goes_on(outcome, bystander):
    pool, tag, spared = outcome.pool, new_tag(), new_tag()
    other = pool.submit(f"{ON_NODE_0}{leave_on(ALL, spared)}\n{UNTIL_TOLD}", nodes=ALL)
    wait_census(pool, spared, ONE_EACH, timeout=60)
    ranks = f"{MPIRUN} --host n2:16,n3:16 rank-openmpi '{detach(tag)} sleep 600'"
    job = pool.submit(ON_NODE_0 + ranks, nodes=ALL)
    wait_census(pool, tag, {"n2": 16, "n3": 16}, timeout=120)
    remove(pool, job)
    if outcome.tethered:
        wait_census(pool, tag, {})
        wait_for(lambda: not [p for h in pool.workers for p in of_user(h) if "rank" in p.args], "the ranks to end")
        routes = [login["route"] for host in pool.workers for login in journal(host, job, "login")]
        assert max(map(len, routes)) == (3 if pool.suite == "trixie" else 2)
    else:
        stays(pool, tag, {"n2": 16, "n3": 16})
    assert census(pool, spared) == ONE_EACH
    tell(other)
    assert other.wait_done()["ExitCode"] == 0


def test_l2_every_way_of_ending_a_job_ends_its_ranks(outcome, bystander):
    pool, ways = outcome.pool, ("held", "vacated", "out of time", "finished")
    tags, jobs = {way: new_tag() for way in ways}, {}
    for way, tag in tags.items():
        ranks = f"mkdir once || exit 0; {MPIRUN} --host n2:1,n3:1 rank-openmpi '{detach(tag)}'"
        limit = "JobStatus == 2 && time() > MY.ChirpDeadline" if way == "out of time" else None
        last = "/usr/libexec/condor/condor_chirp set_job_attr_delayed ChirpDeadline 1; sleep 600" if limit else ""
        jobs[way] = pool.submit(f"{ranks}\n{UNTIL_TOLD}\n{last}", on="n1", periodic_remove=limit)
    for tag in tags.values():
        wait_census(pool, tag, {"n2": 1, "n3": 1}, timeout=60)
    jobs["held"].hold()
    jobs["vacated"].vacate()
    tell(jobs["out of time"])
    tell(jobs["finished"])
    wait_for(
        lambda: all(any(e in job.log() for e in ("\n004 ", "\n005 ", "\n009 ", "\n012 ")) for job in jobs.values()),
        "the ends",
    )
    for tag in tags.values():
        outcome.after_the_job(tag, {"n2": 1, "n3": 1})


@pytest.mark.usually_on("trixie")
def test_l3_hydra_with_a_login_to_the_jobs_own_node(outcome, bystander):
    pool, tag = outcome.pool, new_tag()
    # Hydra forks on its own host, unless that goes by an address that no interface lists.
    hydra = f"mpiexec.hydra -launcher ssh -hosts n2,n3,127.0.0.2 -iface eth0 -n 3 rank-mpich '{detach(tag)} sleep 600'"
    job = pool.submit(ON_NODE_0 + hydra, nodes=ALL)
    wait_census(pool, tag, ONE_EACH)
    remove(pool, job)
    outcome.after_the_job(tag, ONE_EACH)


@pytest.mark.usually_on("trixie")
def test_l4_every_hop_is_the_jobs(outcome, bystander):
    pool, tag = outcome.pool, new_tag()
    script = f"""cat >hop <<'END'
{MPIRUN} --host n3:1,n1:1 rank-openmpi '{detach(tag)}'
END
ssh n2 sh $PWD/hop; ssh n2 sh $PWD/hop; touch launched; sleep 600"""
    job = pool.submit(ON_NODE_0 + script, nodes=ALL)
    job.wait_file("launched", timeout=60)
    wait_census(pool, tag, {"n1": 2, "n3": 2})
    if outcome.tethered:
        why = report(pool.n3, f"why {sleepers(pool.n3, tag)[0].pid}")
        assert (why["job"]["job"], why["route"]) == (job.id, [host.fqdn for host in pool.workers])
    remove(pool, job)
    outcome.after_the_job(tag, {"n1": 2, "n3": 2})


def test_l5_ranks_outlive_their_nodes_script_but_not_node_0(outcome, bystander):
    pool, tag = outcome.pool, new_tag()
    script = f"""[ $_CONDOR_PROCNO = 0 ] || {{ until [ -e leave ]; do sleep 0.1; done; exit; }}
{leave_on(["n2"], tag)}
until [ -e more ]; do sleep 0.1; done
{leave_on(["n2", "n3"], tag)}
{UNTIL_TOLD}"""
    job = pool.submit(script, nodes=ALL)
    wait_census(pool, tag, {"n2": 1})
    tell(job, "leave")
    wait_for(lambda: not pool.n2.condor_pids("condor_starter") + pool.n3.condor_pids("condor_starter"), "the exits")
    tell(job, "more")
    wait_census(pool, tag, {"n2": 2, "n3": 1})
    stays(pool, tag, {"n2": 2, "n3": 1})
    tell(job)
    job.wait_done()
    outcome.after_the_job(tag, {"n2": 2, "n3": 1})


def test_l6_a_vanilla_jobs_logins_as_a_guest_and_at_home(outcome, bystander):
    pool, tag = outcome.pool, new_tag()
    job = pool.submit(f"cat /proc/self/cgroup >own\n{leave_on(ALL, tag)}\n{UNTIL_TOLD}", on="n1")
    wait_census(pool, tag, ONE_EACH)
    if outcome.tethered:
        assert f"0::{sleepers(pool.n1, tag)[0].cgroup}\n" in job.read("own")
        assert sleepers(pool.n2, tag)[0].cgroup.startswith("/htcondor/tether_")
    tell(job)
    job.wait_done()
    outcome.after_the_job(tag, ONE_EACH)


# It is written for Open MPI 4. From 5, also on stock, it needs two settings under new names, and no --tmpdir.
OPENMPISCRIPT = """export _CONDOR_OPENMPI_INSTALL_PATH=/usr _CONDOR_LIBEXEC=$PWD/libexec.$_CONDOR_PROCNO
export PRTE_MCA_plm_ssh_agent=$_CONDOR_LIBEXEC/get_orted_cmd.sh PRTE_MCA_plm_ssh_no_tree_spawn=1
mkdir $_CONDOR_LIBEXEC; cp /usr/libexec/condor/{condor_chirp,get_orted_cmd.sh,orted_launcher.sh} $_CONDOR_LIBEXEC
sed -i /--tmpdir/d $_CONDOR_LIBEXEC/orted_launcher.sh
cp /usr/bin/hostname $_CONDOR_LIBEXEC
exec /usr/local/share/openmpiscript $PWD/libexec.0/hostname -s"""
OWN_SSHD = """ssh-keygen -q -t ed25519 -N '' -f key.$_CONDOR_PROCNO
/usr/sbin/sshd -f /dev/null -p 4022 -h $PWD/key.$_CONDOR_PROCNO -o PidFile=none && touch up.$_CONDOR_PROCNO
[ $_CONDOR_PROCNO = 0 ] || exec sleep 600
until [ -e up.1 ]; do sleep 0.1; done
ssh -p 4022 n2 hostname -s"""


@pytest.mark.suites("trixie")  # with forky's Open MPI 6 it never starts its ranks
def test_l7_htcondors_openmpiscript_works(outcome):
    job = outcome.pool.submit(OPENMPISCRIPT, nodes=["n1", "n2"], want_io_proxy="true")
    assert (job.wait_done()["ExitCode"], sorted(job.output().split())) == (0, ["n1", "n2"]), job.error()


@pytest.mark.usually_on("trixie")
def test_l7_a_jobs_own_sshd_works_and_is_not_left(outcome):
    pool = outcome.pool
    own = pool.submit(OWN_SSHD, nodes=["n1", "n2"])
    assert (own.wait_done()["ExitCode"], own.output()) == (0, "n2\n")
    wait_for(lambda: not [p for host in pool.workers for p in of_user(host) if "sshd" in p.args], "the sshds to end")


WAYS = {
    "ssh -f": "ssh -f n2 sleep TAG",
    "ssh -tt": "ssh -tt n2 'trap \"\" HUP; sleep TAG' </dev/null &",
    "nohup": "ssh n2 'nohup sleep TAG >/dev/null 2>&1 &'",
    "double fork": "ssh n2 '( (setsid env -i sleep TAG &) & ) >/dev/null 2>&1'",
    "IPv6": "ssh -f n2-v6 sleep TAG",
    "second interface": "ssh -f n2-ib sleep TAG",
}


def test_l8_every_kind_of_login_is_attributed(outcome, bystander):
    pool, tags = outcome.pool, {way: new_tag() for way in WAYS}
    lines = [line.replace("TAG", str(tags[way])) for way, line in WAYS.items()]
    lines += ["scp job n3:$PWD/by-scp", "rsync job n3:$PWD/by-rsync", "touch launched", "sleep 600"]
    job = pool.submit("\n".join(lines), on="n1")
    job.wait_file("launched")
    assert job.read("by-scp") == job.read("by-rsync") == job.read("job")
    for tag in tags.values():
        wait_census(pool, tag, {"n2": 1})
    if outcome.tethered:
        # The journal is written behind the daemon's back.
        wait_for(lambda: [len(journal(h, job, "login")) for h in (pool.n2, pool.n3)] == [len(WAYS), 2], "a line each")
    remove(pool, job)
    for tag in tags.values():
        outcome.after_the_job(tag, {"n2": 1})


@pytest.mark.parametrize("first_to_exit", [2, 0])
@pytest.mark.usually_on("trixie")
def test_l9_what_a_node_started_lives_until_the_job_ends(outcome, bystander, first_to_exit):
    pool, tag = outcome.pool, new_tag()
    script = f"""if [ $_CONDOR_PROCNO = {first_to_exit} ]; then
    ssh -f n2 sleep {tag}; ssh -f n3 sleep {tag}; until [ -e leave ]; do sleep 0.1; done; exit
fi
{UNTIL_TOLD}"""
    policy = {"MY.ParallelShutdownPolicy": '"WAIT_FOR_ALL"'} if first_to_exit == 0 else {}
    job = pool.submit(script, nodes=ALL, **policy)
    wait_census(pool, tag, {"n2": 1, "n3": 1})
    tell(job, "leave")
    wait_for(lambda: sum(len(host.condor_pids("condor_starter")) for host in pool.workers) == 2, "one node to exit")
    stays(pool, tag, {"n2": 1, "n3": 1})
    tell(job)
    job.wait_done()
    outcome.after_the_job(tag, {"n2": 1, "n3": 1})


def from_the_manual(word):
    """The first block of the submitters' page that has the word."""
    blocks = re.findall(r"(?ms)^```\w*\n(.*?)^```", (DOCS / "submitters.md").read_text())
    return next(block for block in blocks if word in block)


def submit_example(pool, launcher, program, line):
    """The manual's job with that launcher, where the submitter's own program is a shell line."""
    folder = f"/home/alice/example{new_tag()}"
    files = {
        "job.sub": from_the_manual("universe"),
        "job": from_the_manual("#!") + from_the_manual(launcher),
        program: f"#!/bin/bash\nPATH=/usr/local/bin:$PATH\n{line}\n",
    }
    for name, text in files.items():
        pool.head.run(f"mkdir -p {folder}; cat >{folder}/{name}; chmod +x {folder}/{name}", user="alice", input=text)
    submitted = pool.head.run(f"cd {folder} && condor_submit -terse job.sub", user="alice").stdout
    return Job(pool, int(submitted.partition(".")[0]), "alice", folder, 1)


@pytest.mark.parametrize(("launcher", "mpi"), [("mpirun", "openmpi"), ("mpiexec", "mpich")])
def test_the_manuals_mpi_jobs_leave_nothing_and_are_reported(tethered, bystander, launcher, mpi):
    pool, tag = tethered, new_tag()
    install_burn(pool.workers)
    # Hydra waits for whoever holds a descriptor that it gave to a rank.
    rank = f"""(for fd in {{3..99}}; do exec {{fd}}>&-; done; {detach(tag)})
OMPI_MCA_mpi_yield_when_idle=1 exec rank-{mpi} 'burn 0.5 40; {UNTIL_TOLD}'"""
    job = submit_example(pool, launcher, "rank", rank)
    wait_census(pool, tag, dict.fromkeys(ALL, 4), timeout=120)
    tell(job)
    assert job.wait_done(timeout=60)["ExitCode"] == 0, job.error()
    wait_census(pool, tag, {})

    for command in ("usage", "explain"):  # "-s" shows what the manual quotes
        print(pool.head.run(f"condor-tether {command} {job.cluster}", user="alice").stdout)
    [used] = report(pool.head, f"usage {job.cluster}", user="alice")["jobs"]
    over_ssh = sorted(node["ssh_seconds"] for node in used["by_node"])
    assert (used["cores"], len(over_ssh), over_ssh[1] > 1.5) == (12, 3, True)
    events = report(pool.head, f"explain {job.cluster}", user="alice")["events"]
    assert sum(event["count"] for event in events if event["event"] == "ended") >= 8


def add_dask(pool):
    bundle = pool.outside("/home/alice/dask.tar")
    if not bundle.exists():
        subprocess.run(["tar", "-C", layer_of("dask", pool.suite), "-cf", bundle, "usr/lib"], check=True)
        pool.each("tar -C / --skip-old-files --keep-directory-symlink -xf /home/alice/dask.tar")


@pytest.mark.suites("trixie")
def test_the_manuals_dask_cluster_ends_with_its_job(outcome, bystander):
    def with_dask():
        return [host.name for host in pool.workers if any("distributed.cli" in p.args for p in of_user(host))]

    pool, tag = outcome.pool, new_tag()
    add_dask(pool)
    job = submit_example(pool, "python3", "task", f"exec sleep {tag}")
    wait_census(pool, tag, ONE_EACH, timeout=120)
    remove(pool, job)
    outcome.after_the_job(tag, ONE_EACH)
    wait_for(lambda: with_dask() == ([] if outcome.tethered else ALL), "Dask to stay on stock, and otherwise to go")
