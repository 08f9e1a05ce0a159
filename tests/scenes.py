"""What the pool tests stage, and how they look at the result.

A process under test is `sleep TAG`, with a tag that nothing else uses.
"""

import contextlib
import itertools
import json
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

from harness import USERS, SceneNotReached, in_parallel, wait_for
from harness.layers import layer_of

DOCS = Path(__file__).parents[1] / "docs"
JOURNAL = "/var/log/condor-tether/journal.jsonl"
STATE = "/run/condor-tether/state"
PEER_PORT = 296
LEASE = 20  # the shortest that condor_submit allows
HARMFUL_EVENTS = {"ended", "killed", "unkillable", "suspect-ended", "denied", "refused", "stray"}
# Polling with `condor-tether status` would take CPU from the daemon that is starting.
ASK_FOR_STATUS = 'import json, condor_tether.client.channel as it; print(json.dumps(it.exchange("status")))'
_tags = itertools.count(70001)


def new_tag():
    return next(_tags)


def detach(tag, before=""):
    """A shell line that leaves a sleeper with no parent, terminal or environment."""
    return f'setsid env -i sh -c "{before}exec sleep {tag}" </dev/null >/dev/null 2>&1 &'


def leave_on(hosts, tag, before=""):
    return "\n".join(f"ssh {host} '{detach(tag, before)}'" for host in hosts)


def master(folder="$HOME", name="%h"):
    """ssh, as many users' ~/.ssh/config has it."""
    return f"ssh -o ControlMaster=auto -o ControlPersist=600 -o ControlPath={folder}/control-{name}"


IGNORING_TERM = 'trap \\"\\" TERM; '
ON_NODE_0 = '[ "${_CONDOR_PROCNO:-0}" = 0 ] || exec sleep 600\n'
# A starter's update takes our figures with it, and can lose them. Its last has them only if they were renewed since.
NO_UPDATES = "STARTER_INITIAL_UPDATE_INTERVAL = 300\nSTARTER_UPDATE_INTERVAL = 300\n"
UNTIL_TOLD = "until [ -e finish ]; do sleep 0.1; done"


def tell(job, name="finish"):
    (job.path / name).touch()


def until(name):
    """A shell line that waits for `tell(job, name)`."""
    return f"until [ -e {name} ]; do sleep 0.1; done"


def with_ranks(pool, hosts, **commands):
    """A job that has left a sleeper on each of the hosts and runs until told, and the sleepers' tag."""
    tag = new_tag()
    job = pool.submit(f"{ON_NODE_0}{leave_on(hosts, tag)}\n{UNTIL_TOLD}", **commands)
    wait_census(pool, tag, dict.fromkeys(hosts, 1))
    return job, tag


def restartable(tag):
    """The second run writes down how many of the first one's processes it finds."""
    count = f"""for n in n1 n2 n3; do ssh $n "pgrep -fx 'sleep {tag}'"; done | wc -l >found.new; mv found.new found"""
    return f"mkdir once || {{ {count}; exit; }}\n{leave_on(['n1', 'n2', 'n3'], tag, IGNORING_TERM)}\nsleep 600"


def finish(pool, job, tag):
    """The job exits, and its sleepers must go with it."""
    tell(job)
    wait_census(pool, tag, {})


def remove(pool, job):
    """Wait for the job's script to be gone, and not for the schedd, which can keep a removed parallel job for long."""
    job.remove()
    script = f"{job.dir}/job"
    wait_for(lambda: not any(p.args.endswith(script) for h in pool.workers for p in h.processes()), "the script to end")


def sleepers(host, tag):
    return [process for process in host.processes() if process.args == f"sleep {tag}"]


def census(pool, tag):
    """How many there are on each worker that has any."""
    found = {host.name: len(sleepers(host, tag)) for host in pool.workers if host.up}
    return {name: number for name, number in found.items() if number}


def wait_census(pool, tag, expected, timeout=30):
    try:
        wait_for(lambda: census(pool, tag) == expected, f"sleepers {expected}", timeout)
    except TimeoutError as error:
        found = census(pool, tag)
        raise (AssertionError if found else SceneNotReached)(f"{error}, but there are {found}") from None


def wait_equal(look, expected):
    """Unlike a bare wait, it fails with what was found."""
    try:
        wait_for(lambda: look() == expected, str(expected))
    except TimeoutError:
        assert (found := look()) == expected, f"found {found}, not {expected}"


def stays(pool, tag, expected, seconds=1.0):
    # A detached one is no `sleep` yet when the command that left it returns.
    with contextlib.suppress(TimeoutError):
        wait_for(lambda: not Counter(expected) - Counter(census(pool, tag)), "the sleepers to start", 2)
    deadline = time.monotonic() + seconds
    while True:
        found = census(pool, tag)
        assert found == expected, f"there are {found} sleepers, not {expected}"
        if time.monotonic() > deadline:
            return
        time.sleep(0.1)


def is_frozen(host, tag):
    return "frozen 1" in host.read(f"/sys/fs/cgroup{sleepers(host, tag)[0].cgroup}/cgroup.events")


def in_cgroups_of_ours(host):
    return [process for process in host.processes() if "/tether_" in process.cgroup]


def wait_annex_removed(host, cgroup):
    wait_for(lambda: host.run(f"test -e /sys/fs/cgroup{cgroup}", check=False).returncode, f"{cgroup} to be removed")


def of_user(host, user="alice"):
    return [process for process in host.processes() if process.uid == USERS[user] and process.state != "Z"]


def report(host, command, user="root", check=True):
    return json.loads(host.run(f"condor-tether {command} --json", user=user, check=check).stdout)


def journal(host, job=None, event=None):
    lines = host.run(f"cat {JOURNAL}", check=False).stdout.split("\n")[:-1]
    events = [json.loads(line) for line in lines]
    return [e for e in events if (not job or e.get("job") == job.id) and event in (None, e["event"])]


def wait_event(host, job, event, timeout=30):
    return wait_for(lambda: journal(host, job, event), f"{event} in the journal of {host.name}", timeout)[-1]


def alarms(host):
    return {alarm["code"] for alarm in status_of(host)["alarms"]}


def has_traceback(log):
    """In the middle of an upgrade, the daemon of 0.2.0 can quote one: its archive's module is gone."""
    return any("Traceback" in line and "takes no archive" not in line for line in log.splitlines())


def harm_since(host, began):
    """What the journal shows to have been signalled, refused, or moved to where HTCondor will kill it."""
    if not host.up:
        return [f"{host.name} is down, so its journal cannot be read"]
    found = []
    for line in host.run(f"cat {JOURNAL}*", check=False).stdout.splitlines():
        with contextlib.suppress(ValueError):  # a torn line
            event = json.loads(line)
            if event["time"] >= began and (event["event"] in HARMFUL_EVENTS or event.get("place") == "slot"):
                found.append(line[:300])
    return found


def configure(hosts, text, name="50-test.conf"):
    """Set knobs until the test ends, and wait until each daemon has them."""

    def on(host):
        def loads():
            return host.run("grep -c 'the mode is' /var/log/condor/TetherLog", check=False).stdout

        before, running = loads(), daemon_pid(host)
        host.configure(text, name)
        if running:
            wait_for(lambda: loads() != before, f"the daemon on {host.name} to reconfigure")

    in_parallel(on, hosts)


def metrics_in(host, file):
    """Each sample's value, by its name with its labels. Empty until the file is written."""
    lines = host.run(f"cat {file}", check=False).stdout.splitlines()
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


def metrics_now(host):
    """A reconfiguration has the file written at once."""
    file = "/var/tmp/tether.prom"
    host.run(f"rm -f {file}")
    configure([host], f"TETHER_METRICS_FILE = {file}")
    return wait_for(lambda: metrics_in(host, file), "the metrics")


def reload_sshd(host):
    def starts():
        return host.read("/var/log/sshd.log").count("Server listening")

    before = starts()
    host.run("kill -HUP $(cat /run/sshd.pid)")
    wait_for(lambda: starts() >= before + 2, "sshd to listen again")


def daemon_pid(host):
    return max(_daemon_and_keeper(host), key=lambda process: "--kept" in process.args, default=(None,))[0]


def keeper_pid(host):
    return next(process.pid for process in _daemon_and_keeper(host) if "--kept" not in process.args)


def _daemon_and_keeper(host):
    return [p for p in host.processes() if p.uid == 0 and "tether/daemon" in p.args.split(" -c ")[0]]


def status_of(host):
    """Empty if no daemon answers."""
    return json.loads(host.run(f"python3 -Ic '{ASK_FOR_STATUS}'", check=False).stdout or "{}")


def wait_daemon(host, other_than=None, timeout=30):
    wait_for(lambda: status_of(host).get("pid") not in (None, other_than), f"the daemon on {host.name}", timeout)


def restart_daemon(host, signal="KILL"):
    pid = daemon_pid(host)
    host.run(f"kill -{signal} {pid}")
    wait_daemon(host, other_than=pid)


def stop_daemon(host):
    host.run("condor_off -daemon TETHER")
    wait_for(lambda: not daemon_pid(host), f"the daemon on {host.name} to stop")


def start_daemon(host):
    host.run("condor_on -daemon TETHER")
    wait_daemon(host)


@contextlib.contextmanager
def stopped(host, pid):
    """A daemon's keeper is stopped with it, or the hang would not last."""
    pids = f"{keeper_pid(host)} {pid}" if pid == daemon_pid(host) else pid
    host.run(f"kill -STOP {pids}")
    try:
        yield
    finally:
        host.run(f"kill -CONT {pids}")


@contextlib.contextmanager
def unresolvable(name, on):
    hosts = on.read("/etc/hosts")
    on.write("/etc/hosts", "".join(line for line in hosts.splitlines(keepends=True) if f" {name}" not in line))
    try:
        yield
    finally:
        on.write("/etc/hosts", hosts)


def ssh_to_job(pool, job, host, before=""):
    """Open a condor_ssh_to_job, and return the function that closes it."""
    tag = new_tag()
    job.wait_running()
    client = pool.head.start(f"condor_ssh_to_job -auto-retry {job.id} '{before}sleep {tag}'", user=job.user)
    wait_census(pool, tag, {host.name: 1})

    def close():
        host.run(f"kill {sleepers(host, tag)[0].pid}")
        client.wait(30)

    return close


def script_of(host, job):
    return next(p for p in host.processes() if p.args.endswith(f"{job.dir}/job") and p.uid)


def starter_of(host, job):
    """The pid of the starter above the job's script."""
    script = script_of(host, job)
    by_pid = {process.pid: process for process in host.processes()}
    while not script.args.startswith("condor_starter"):
        script = by_pid[script.ppid]
    return script.pid


def slot_value(pool, host, expression, constraint="true"):
    """From the collector, for each of the host's slots that meets the constraint."""
    where = f'Machine == "{host.fqdn}" && ({constraint})'
    return pool.head.run(f"condor_status -constraint '{where}' -af '{expression}'").stdout.splitlines()


class Outcome:
    """One scene on stock HTCondor and with condor-tether. It must leak on the one and not on the other."""

    def __init__(self, pool, tethered):
        self.pool, self.tethered = pool, tethered

    def after_the_job(self, tag, leaked):
        if self.tethered:
            wait_census(self.pool, tag, {})
            wait_for(lambda: not any(map(in_cgroups_of_ours, self.pool.workers)), "the annexes to empty")
        else:
            stays(self.pool, tag, leaked, 0.5)


def _fields(value):
    if isinstance(value, dict):
        return set(value).union(*map(_fields, value.values()))
    return set().union(*map(_fields, value)) if isinstance(value, list) else set()


def assert_documented(*reports):
    manual = (DOCS / "commands.md").read_text() + (DOCS / "journal.md").read_text()
    assert set().union(*map(_fields, reports)) - set(re.findall(r"`(\w+)`", manual)) == set()


def add_ssh_tools(pool):
    """xauth, screen, socat and asyncssh, on every host."""
    layer, bundle = layer_of("terminals", pool.suite), pool.outside("/home/alice/terminals.tar")
    if not bundle.exists():
        subprocess.run(["tar", "-C", layer, "-cf", bundle, "usr/bin", "usr/lib"], check=True)
    unpack = "command -v socat || tar -C / --skip-old-files --keep-directory-symlink -xf /home/alice/terminals.tar"
    in_parallel(lambda host: host.run(unpack), pool.hosts)
