"""A rank over ssh gets what its slot has. The GPUs are stand-in device nodes, which HTCondor takes for real ones."""

import json
import re

import pytest

from harness import in_parallel, wait_for
from scenes import (
    UNTIL_TOLD,
    configure,
    journal,
    new_tag,
    reload_sshd,
    report,
    sleepers,
    start_daemon,
    stays,
    stop_daemon,
    stopped,
    tell,
    until,
    wait_census,
    wait_daemon,
    wait_event,
)

UUIDS = [f"{digit * 8}-0000-0000-0000-000000000000" for digit in "ab"]
MAKE_GPUS = "mount -t tmpfs none /proc/driver; mknod -m 666 /dev/nvidiactl c 195 255; " + "".join(
    f"mknod -m 666 /dev/nvidia{minor} c 195 {minor}; mkdir -p /proc/driver/nvidia/gpus/{minor}; "
    f"printf 'Model: x\\nGPU UUID: \\t GPU-{uuid}\\nDevice Minor: \\t {minor}\\n' "
    f">/proc/driver/nvidia/gpus/{minor}/information; "
    for minor, uuid in enumerate(UUIDS)
)
INVENTORY = "".join(
    [
        '#!/bin/sh\ncat <<E\nDetectedGPUs="GPU-aaaaaaaa, GPU-bbbbbbbb"\n',
        *(f'GPU_{uuid[:8]}=[ id="GPU-{uuid[:8]}"; DeviceUuid="{uuid}"; ]\n' for uuid in UUIDS),
        "E\n",
    ]
)
GPU_NODE = """use feature:GPUs
MACHINE_RESOURCE_INVENTORY_GPUs = /usr/local/bin/gpu-inventory
STARTD_CRON_JOBLIST =
NUM_CPUS = 2
ASSIGN_CPU_AFFINITY = true
MACHINE_RESOURCE_Cards = card0 card1
ENVIRONMENT_FOR_AssignedCards = VISIBLE_CARDS=/card(\\d)/dev$1/
ENVIRONMENT_VALUE_FOR_UnAssignedCards = nothing
"""
TWO_SLOTS = "NUM_SLOTS_TYPE_1 = 2\nSLOT_TYPE_1 = cpus=1, gpus=1, cards=1\n"
# Usage: look NAME. A device that is not hidden fails with ENXIO, for want of a driver.
LOOK = """#!/usr/bin/python3
import errno, json, os, re, sys
def is_open(minor):
    try:
        os.open(f"/dev/nvidia{minor}", os.O_RDONLY)
    except OSError as error:
        return error.errno == errno.ENXIO
seen = {
    "gpus": [minor for minor in (0, 1) if is_open(minor)],
    "cpus": sorted(os.sched_getaffinity(0)),
    "oom": int(open("/proc/self/oom_score_adj").read()),
    "variables": {k: v for k, v in os.environ.items() if re.search("GPU|VISIBLE|Assigned", k)},
}
open(sys.argv[1] + ".new", "w").write(json.dumps(seen))
os.rename(sys.argv[1] + ".new", sys.argv[1])
"""
HOLD_STARTER = "until [ -e /home/alice/go ] || [ $(id -un) != alice ]; do sleep 0.1; done"


@pytest.fixture
def gpu_node(tethered):
    """n1 and n2 have two slots, each with one CPU and one GPU. Bob's job has one of n2's."""
    pool = tethered

    def equip(host):
        host.run(MAKE_GPUS)
        host.write("/usr/local/bin/gpu-inventory", INVENTORY, 0o755)
        host.write("/usr/local/bin/look", LOOK, 0o755)
        host.write("/etc/condor/config.d/40-gpus.conf", GPU_NODE + ("" if pool.site else TWO_SLOTS))
        host.restart_condor()
        wait_daemon(host)

    def restore(host):
        host.run("rm /etc/condor/config.d/40-gpus.conf /dev/nvidia*; umount /proc/driver")
        host.restart_condor()

    in_parallel(equip, [pool.n1, pool.n2])
    bobs = pool.submit(f"look bob\n{UNTIL_TOLD}", user="bob", on="n2", request_gpus=1)
    yield pool, seen(bobs, "bob")
    pool.reset()
    in_parallel(restore, [pool.n1, pool.n2])


def seen(job, name):
    return json.loads(job.wait_file(name))


def two_nodes(pool, on_n1, on_n2, **commands):
    script = f'cd $(dirname $0); [ "$_CONDOR_PROCNO" = 0 ] || {{ {on_n2}; exit; }}\n{on_n1}\n{UNTIL_TOLD}'
    return pool.submit(script, nodes=["n1", "n2"], request_gpus=1, **commands)


def test_a_rank_has_what_its_slot_has_until_the_switch_lifts_it(gpu_node):
    (pool, bobs), tag = gpu_node, new_tag()
    steps = [
        until("slot"),
        "ssh n2 look $PWD/login",
        "mpirun.openmpi --host n2 --bind-to none -np 1 look $PWD/openmpi",
        "CUDA_VISIBLE_DEVICES=0 mpiexec.mpich -launcher ssh -hosts n2 -np 1 look $PWD/mpich",
        until("exited"),
        f'ssh n2 "cd $PWD; look late; sleep {tag} & {until("off")}; look lifted; {until("on")}; look again"',
    ]
    job = two_nodes(pool, "\n".join(steps), f"look slot; {until('exit')}")
    slot = seen(job, "slot")
    assert (len(slot["gpus"]), len(slot["cpus"]), slot["oom"]) == (1, 1, 800)
    assert slot["gpus"] != bobs["gpus"]
    assert {"CUDA_VISIBLE_DEVICES", "VISIBLE_CARDS", "_CONDOR_AssignedCards"} <= slot["variables"].keys()
    assert seen(job, "login") == seen(job, "openmpi") == slot
    # MPICH brings node 0's variables along, so only the filter keeps its rank off bob's GPU.
    assert {**seen(job, "mpich"), "variables": 0} == {**slot, "variables": 0}
    assert seen(job, "mpich")["variables"]["CUDA_VISIBLE_DEVICES"] == "0"

    tell(job, "exit")
    wait_for(lambda: len(pool.n2.condor_pids("condor_starter")) == 1, "the script on n2 to exit")
    tell(job, "exited")
    assert seen(job, "late") == slot
    wait_census(pool, tag, {"n2": 1})
    (rank,), uuid = sleepers(pool.n2, tag), f"GPU-{UUIDS[slot['gpus'][0]]}"
    shown = report(pool.n2, f"why {rank.pid}")["confinement"]
    assert (shown["gpus"], shown["cpus"], shown["oom_score"]) == ([uuid], slot["cpus"], 800)
    for command in ("ps", f"why {rank.pid}"):
        assert f"confined to {uuid}; CPU {slot['cpus'][0]}" in pool.n2.run(f"condor-tether {command}").stdout

    pool.n2.run("su alice -c 'look ~/free'")
    free = {**json.loads(pool.read_home("/home/alice/free")), "variables": slot["variables"]}
    assert (free["gpus"], free["oom"]) == ([0, 1], 0)
    pool.n2.run("condor-tether off")
    tell(job, "off")
    assert seen(job, "lifted") == free
    pool.n2.run("condor-tether on")
    wait_for(lambda: report(pool.n2, f"why {rank.pid}")["confinement"]["gpus"], "the confinement to return")
    tell(job, "on")
    assert seen(job, "again") == slot

    # A person is not confined, a guest has no GPU, and a login to the job's own slot is like that slot.
    pool.n1.run("ssh n2 look person", user="alice")
    assert json.loads(pool.read_home("/home/alice/person")) == {**free, "variables": {}}
    assert seen(pool.submit("ssh n2 look $PWD/guest", on="n3"), "guest") == {**free, "gpus": [], "variables": {}}
    job.remove()
    own = pool.submit("look slot; ssh n2 look $PWD/login", on="n2", request_gpus=1)
    assert seen(own, "login") == seen(own, "slot")

    configure([pool.n2], "TETHER_CONFINE = none")
    assert seen(pool.submit("ssh n2 look $PWD/guest", on="n3"), "guest") == {**free, "variables": {}}


RULES = """MACHINE_RESOURCE_GPUs = CUDA1 CUDA3
ENVIRONMENT_FOR_AssignedGPUs = CUDA_VISIBLE_DEVICES=/x/y/ GPU_DEVICE_ORDINAL=/CUDA//
ENVIRONMENT_VALUE_FOR_UnAssignedGPUs = 10000
MACHINE_RESOURCE_Cards = card0
ENVIRONMENT_FOR_AssignedCards = VISIBLE_CARDS
ENVIRONMENT_VALUE_FOR_UnAssignedCards = nothing
NUM_SLOTS_TYPE_1 = 2
SLOT_TYPE_1 = cpus=1, gpus=1, cards=0
NUM_SLOTS_TYPE_2 = 1
SLOT_TYPE_2 = cpus=1, gpus=0, cards=1
SLOT_TYPE_2_PARTITIONABLE = false
"""


@pytest.mark.usually_on("forky")
def test_b23_a_rank_has_the_resources_of_all_its_slots_by_their_own_names_and_no_thread_count_of_ours(tethered):
    pool, conf = tethered, "/etc/condor/config.d/60-resources.conf"

    def restart(line):
        pool.n2.run(line, input=RULES)
        reload_sshd(pool.n2)
        pool.n2.restart_condor()
        wait_daemon(pool.n2)

    def variables(text):
        pairs = (
            line.split("=", 1) for line in text.splitlines() if re.match(r"\w*(VISIBLE|GPU|Assigned|THREADS)", line)
        )
        return {name: sorted(value.split(",")) for name, value in pairs}

    restart(f"cat >{conf}; echo AcceptEnv OMP_NUM_THREADS >/etc/ssh/sshd_config.d/threads.conf")
    try:
        login = "OMP_NUM_THREADS=1 ssh -o SendEnv=OMP_NUM_THREADS n2 env"
        node_0 = f"{login} >rank.new; mv rank.new rank; {UNTIL_TOLD}"
        script = f'env >.new$$; mv .new$$ slot$_CONDOR_PROCNO; [ "$_CONDOR_PROCNO" != 0 ] || {{ {node_0}; }}'
        job = pool.submit(script, nodes=["n2"], machine_count=3)
        slots, rank = [variables(job.wait_file(f"slot{node}")) for node in range(3)], variables(job.wait_file("rank"))
        assert rank.pop("OMP_NUM_THREADS") == ["1"]
        had = {
            name: sorted({one for slot in slots for one in slot[name]}) for name in slots[0] if "THREADS" not in name
        }
        assert (had["CUDA_VISIBLE_DEVICES"], had["VISIBLE_CARDS"]) == (
            ["10000", "CUDA1", "CUDA3"],
            ["card0", "nothing"],
        )
        assert rank == {name: [it for it in values if it not in ("10000", "nothing")] for name, values in had.items()}
        assert variables(pool.n2.run(login, user="alice").stdout) == {"OMP_NUM_THREADS": ["1"]}
    finally:
        pool.reset()
        restart(f"rm {conf} /etc/ssh/sshd_config.d/threads.conf")


def login_before_the_starter(pool):
    """n2's job is held back, so the wrapper has not run there when the login comes. Nor do sweeps lift anything."""
    for host, script in ((pool.n1, ""), (pool.n2, HOLD_STARTER)):
        host.write("/usr/local/bin/slow", f"#!/bin/sh\ncat >/dev/null; {script}\n", 0o755)
    # On 23.9 a hook costs the slot its cgroup, and 25 ignores a PreCmd.
    hook = "STARTER_JOB_HOOK_KEYWORD = SITE\nSITE_HOOK_PREPARE_JOB = /usr/local/bin/slow\n" * (pool.suite == "forky")
    configure([pool.n2], f"{hook}TETHER_SWEEP_INTERVAL = 1")
    pool.n2.run("rm -f /home/alice/go")
    on_n1 = f'ssh n2 "cd $PWD; look early; {until("slot")}; look later"; ssh n2 look $PWD/next'
    job = two_nodes(pool, on_n1, f"look slot; {UNTIL_TOLD}", **{"MY.PreCmd": None if hook else '"/usr/local/bin/slow"'})
    early = seen(job, "early")
    pool.n2.run("touch /home/alice/go")
    slot = seen(job, "slot")
    # The slot's CPUs and variables show only once its job has started.
    assert {**early, "cpus": 0} == {**slot, "cpus": 0, "variables": {}}
    assert len(slot["gpus"]) == len(slot["cpus"]) == 1
    assert seen(job, "later") == {**slot, "variables": {}}
    assert seen(job, "next") == slot
    assert not journal(pool.n2, job, "unconfined")


@pytest.mark.usually_on("trixie")
def test_a_login_that_comes_before_the_starter_is_confined(gpu_node):
    login_before_the_starter(gpu_node[0])


@pytest.mark.on_site
@pytest.mark.suites("forky")
def test_a_login_that_comes_before_the_starter_is_confined_on_a_partitionable_slot(gpu_node):
    login_before_the_starter(gpu_node[0])


@pytest.mark.usually_on("trixie")
def test_where_the_slots_cannot_be_found_nothing_is_confined_and_the_journal_says_so(tethered):
    pool, tag = tethered, new_tag()
    login = f"ssh n2 'echo $(</proc/self/oom_score_adj) >'$PWD/seen'; sleep {tag}'"
    stop_daemon(pool.n2)
    job = pool.submit(f'[ "$_CONDOR_PROCNO" = 0 ] || exec touch exited\n{until("go")}\n{login}', nodes=["n1", "n2"])
    job.wait_file("exited")
    with stopped(pool.n2, min(pool.n2.condor_pids("condor_startd"))):
        start_daemon(pool.n2)
        tell(job, "go")
        wait_census(pool, tag, {"n2": 1})
        assert job.read("seen") == "0\n"
        assert "cannot be found" in wait_event(pool.n2, job, "unconfined")["evidence"]
        assert "not confined, since" in pool.n2.run("condor-tether ps").stdout
    wait_for(lambda: pool.n2.read(f"/proc/{sleepers(pool.n2, tag)[0].pid}/oom_score_adj") == "800\n", "confinement")


@pytest.mark.usually_on("forky")
def test_a_jobs_logins_share_folders_that_nobody_else_sees_and_that_go_with_the_job(tethered):
    pool, files = tethered, "/tmp/mine /var/tmp/mine /dev/shm/mine"
    configure([pool.n2], "TETHER_CONFINE = tmp")
    pool.n2.run("touch /tmp/kept; chown alice /tmp/kept")
    write = f"ssh n2 'touch {files}; ln -s /home/alice /tmp/link'"
    job = pool.submit(f"{write}; ssh n2 ls {files} /tmp/kept >seen; touch done\n{UNTIL_TOLD}", on="n1")
    job.wait_file("done")
    assert sorted(job.read("seen").split()) == sorted(files.split())
    other = pool.submit(f"ssh n2 ls {files}", on="n3")
    assert (other.wait_done()["ExitCode"], other.output()) == (2, "")
    assert pool.n1.run(f"ssh n2 ls {files} /tmp/kept", user="alice", check=False).stdout == "/tmp/kept\n"
    find = "find /tmp /var/tmp /dev/shm -name mine -o -name 'condor-tether-*'"
    assert pool.n2.run(find, check=False).stdout.count("/mine") == 3
    tell(job)
    wait_for(lambda: not pool.n2.run(find, check=False).stdout, "the folders to go")
    pool.n2.run(f"rm /tmp/kept; test -e {job.dir}/job")


@pytest.mark.usually_on("trixie")
def test_what_a_rank_hands_to_at_is_claimed_unless_its_user_has_logged_in_there(tethered):
    pool, tag, hers = tethered, new_tag(), new_tag()
    pool.each("pgrep -x atd || atd")
    configure([pool.n2, pool.n3], "TETHER_SWEEP_INTERVAL = 1")
    at = f"echo exec sleep {tag} | at now"
    ranks = f"ssh n2 '{at}'\nmpiexec.mpich -launcher ssh -hosts n2 -np 1 sh -c '{at}'"
    job = pool.submit(f"{ranks}\nssh n3 'export -p' >job.env; touch ready\n{UNTIL_TOLD}", on="n1")
    job.wait_file("ready")
    pool.head.run(f"ssh n3 '. {job.dir}/job.env; echo exec sleep {hers} | at now'", user="alice")
    wait_census(pool, tag, {"n2": 2})
    wait_event(pool.n3, job, "suspect")
    tell(job)
    wait_census(pool, tag, {})
    stays(pool, hers, {"n3": 1})
