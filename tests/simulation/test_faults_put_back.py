"""The simulation can fail: each known wrong kill and leak, put back into a copy of the source, is found."""

import os
import re
import shutil
import signal
import warnings

import pytest

from simulation.test_histories import ROOT, start

# The file, its text, what that becomes, what the simulation must then say, and a seed with which it has.
# That seed only saves time. If it no longer finds the fault, all are tried, and a warning names the new one.
FAULTS = {
    "a failed watch counts as an exit": (
        "ownership/lifetime/runs.py",
        "partial(_main_exited, node, run, pid), about=pid",
        "partial(_main_exited, node, run, pid), lambda _: _main_exited(node, run, pid, True), about=pid",
        "while its job runs",
        942,
    ),
    "an earlier expression's verdict stands": (
        "ownership/model/policy.py",
        "job.verdicts.get(self.settings.enforce_if) if",
        "job.enforced if",
        "TETHER_ENFORCE_IF spares the job",
        322,
    ),
    "a master's connection is proof": (
        "ownership/attribution/origins.py",
        "if any(party.is_master for party in everyone) and",
        "if False and",
        "is no job's",
        45,
    ),
    "a client is looked at before it has shown that it is past the login": (
        "ownership/attribution/origins.py",
        "elif not question.past_login and",
        "elif False and",
        "is no job's",
        409,
    ),
    "a master behind a proxy is not seen": (
        "ownership/attribution/origins.py",
        'everyone, doubt = [*opener.everyone()], ""',
        'everyone, doubt = [opener], ""',
        "is no job's",
        57,
    ),
    "a jump host does not ask where the client is": (
        "ownership/attribution/origins.py",
        "if upstream := _passes_on(opener, question):",
        "if upstream := None:",
        "is no job's",
        66,
    ),
    "what an ssh forwards is its own": (
        "ownership/attribution/origins.py",
        "if opener.has_other_connections and",
        "if False and",
        "is no job's",
        61,
    ),
    "what comes through a forwarded port is the job's": (
        "ownership/attribution/origins.py",
        "if question.relayed and any(party.forwards_ports",
        "if False and any(party.forwards_ports",
        "is no job's",
        66,
    ),
    "a server that she has joined is the job's": (
        "ownership/ending/suspects.py",
        "if since <= used]",
        "if False]",
        "is no job's",
        34,
    ),
    "an adopted login outlives her jobs": (
        "ownership/attribution/adoption.py",
        "if isinstance(told, NoStartd) or (owners is not None and account.name not in owners):",
        "if isinstance(told, NoStartd):",
        "has outlived her jobs",
        2,
    ),
    "a marker is proof": (
        "ownership/attribution/strays.py",
        "    if seen.login or seen.terminal:\n",
        "    if (run := node.marked(seen.marker, seen.uid)) and run.uid == seen.uid:\n"
        '        return Claim(run, seen.uid, "marker")\n    if seen.login:\n',
        "is no job's",
        1,
    ),
    "a schedd that gives no answer is out of reach": (
        "ownership/lifetime/leases.py",
        "lambda _: answered(None)",
        "lambda _: answered(Silence(True))",
        "while its job runs",
        189,
    ),
    "cgroups are not consulted after a restart": (
        "daemon/store.py",
        "if named := _ANNEX_NAME",
        "if named := None and _ANNEX_NAME",
        "has outlived its job|still has",
        106,
    ),
    "a source that cannot be judged is no worker": (
        "ownership/attribution/logins.py",
        "    while isinstance(finding := await ask(), Unknown):\n        pass\n    return finding",
        '    return Finding("no worker")',
        "has outlived its job|though a job opened it",
        153,
    ),
    "a post script's login is its run's": (
        "ownership/attribution/origins.py",
        "deadline, after_run=True)",
        "deadline)",
        "while its job runs",
        43,
    ),
    "a low uid spares a job's processes": (
        "ownership/model/policy.py",
        "if in_a_job or account.uid",
        "if account.uid",
        "has outlived its job",
        1,
    ),
    "a low uid spares nothing": (
        "ownership/model/policy.py",
        "if in_a_job or account.uid",
        "if True or account.uid",
        "is a system account's",
        2,
    ),
    "a later start ends an attempt": (
        "ownership/lifetime/attempts.py",
        "        doubt(node, other)\n",
        '        if 0 < other.job.started < news.job.started:\n            end(node, other, "restarted")\n',
        "while its job runs",
        16,
    ),
    "a lead vouches for an attempt that it has only heard of": (
        "ownership/lifetime/leases.py",
        "        _end_if_rebooted(node, attempt, node.incarnation)\n        return False\n",
        "        return True\n",
        "has outlived its job|still has",
        257,
    ),
    "an annex that is being cleared takes no notice of a login": (
        "ownership/ending/annexes.py",
        "State.CLEARING: {Step.CLEARED: State.CLOSED, Step.FOUND: State.OPEN, Step.LATE: State.GRACE}",
        "State.CLEARING: {Step.CLEARED: State.CLOSED}",
        "has outlived its job|still has",
        166,
    ),
    "the switch is not checked before each signal": (
        "daemon/enforcer.py",
        "spare(n)) and self._check(proof, ending=True)",
        "spare(n))",
        "got signal .* after `off`",
        76,
    ),
    "the switch is not checked before an IPC object is removed": (
        "daemon/enforcer.py",
        "(in_use or policy.objection(act.proof))",
        "in_use",
        "was removed (after `off`|in audit mode)",
        1090,
    ),
    "the switch is not checked before a refusal": (
        "daemon/enforcer.py",
        "self._check(act.proof) and (not act.root or act.by_signal or self._policy().may_deny)",
        "True",
        "a login of .* (after `off`|in audit mode)",
        462,
    ),
    "a limit that could not be written counts as applied": (
        "ownership/ending/confinement.py",
        "proof), applied)",
        "proof), applied, lambda _: applied(Outcome(annex.holding)))",
        "has the limit",
        1137,
    ),
    "a stray is exempt only by its job's uid": (
        "ownership/attribution/strays.py",
        """Claim(holder, seen.uid, "its parent is the job's")""",
        """Claim(holder, holder.uid, "its parent is the job's", movable=False)""",
        "though carol is exempt",
        12243,
    ),
    "a script's exit counts as the loss of its slot": (
        "ownership/ending/evictions.py",
        'return "reused" if place.job else ""',
        'return "reused"',
        "while its job runs",
        57,
    ),
    "the loss of one slot ends the ranks of the others": (
        "ownership/ending/evictions.py",
        "if not node.has_slots(attempt):",
        "if True:",
        "while its job runs",
        27,
    ),
    "a drain goes unnoticed": (
        "ownership/ending/evictions.py",
        "if place.draining:",
        "if False:",
        "has outlived its slots",
        15353,
    ),
    "the daemon leaves at once when HTCondor stops": (
        "ownership/ending/fences.py",
        "    await node.until(is_done)\n",
        "",
        "has outlived a stop of its lead",
        2008,
    ),
    "any wrapper that fails has its job held": (
        "ownership/ending/fences.py",
        "asked.starter.children[:1] != [asked.wrapper]",
        "False",
        "was held, though it had started",
        110,
    ),
    "a guest sees every GPU, and a rank those of other slots": (
        "ownership/ending/confinement.py",
        'if "gpus" in words and hidden else None',
        "if False else None",
        "has the GPUs",
        6,
    ),
    "a container's socket is outside every job": (
        "ownership/attribution/origins.py",
        " or seen.in_container",
        "",
        "has outlived its job|though a job opened it",
        27,
    ),
    "a login is moved into a container's cgroup": (
        "ownership/attribution/placing.py",
        "not (run.ended or run.contained)",
        "not run.ended",
        "which is the engine's",
        27,
    ),
    "any host on the subnet is a worker": (
        "daemon/sensors/workers.py",
        "is None else bool(found)",
        "is None else True",
        "has asked a host that is no worker",
        12,
    ),
    "a host can give any worker's name": (
        "daemon/sensors/workers.py",
        "for worker in self.directory.known(address)):",
        "for worker in self.directory.known(name)):",
        "while its job runs",
        26,
    ),
    "a marker is a ticket": (
        "ownership/attribution/sessions.py",
        "        if proof:\n",
        "        if True:\n",
        "and is no job's",
        21,
    ),
    "a marker is proof once its job is known": (
        "ownership/attribution/sessions.py",
        "if proof and named.origin:",
        "if named.origin:",
        "and is no job's",
        261,
    ),
    "one client of a job's is enough for a session": (
        "ownership/attribution/sessions.py",
        "len(owners) == 1 and ",
        "senders and ",
        "and is no job's|while its job runs",
        21,
    ),
    "the other clients vouch for a session that has lost its own": (
        "ownership/attribution/sessions.py",
        " and session in (look.connected or ())",
        "",
        "and is no job's|while its job runs",
        157,
    ),
    "a session is looked at before the news of its client's exit has come": (
        "ownership/attribution/sessions.py",
        "look.finding.sent if look.finding else 0",
        "0",
        "and is no job's|while its job runs",
        157,
    ),
    "what cannot be proved is not reported": (
        "ownership/attribution/sessions.py",
        "    if isinstance(named, Finding) and not jobs:",
        "    if True:",
        "is left, and not reported",
        1169,
    ),
    '"not running" ends an attempt within its lease': (
        "ownership/lifetime/leases.py",
        "(why and (expired or lead_absent))",
        "why",
        "while its job runs",
        965,
    ),
    "a login as another user is the job's": (
        "ownership/attribution/placing.py",
        "return account.uid == origin.uid or account.name == origin.job.owner",
        "return True",
        "is no job's",
        3,
    ),
    "a dynamic slot is lost though its room is still free": (
        "ownership/ending/evictions.py",
        'return "" if still_free else "reused"',
        'return "reused"',
        "while its job runs",
        19,
    ),
    "a job that stops itself is suspended": (
        "ownership/lifetime/leases.py",
        ' and slot.activity == "Suspended"',
        "",
        "though its job is not suspended",
        419,
    ),
    "a job within its memory gets a lower limit": (
        "ownership/ending/confinement.py",
        " and in_slots + in_annex > request:",
        ":",
        "was made to shrink",
        2,
    ),
    "the slots' memory does not count": (
        "ownership/ending/confinement.py",
        "in_slots + in_annex > request:",
        "in_annex > request:",
        "over their request",
        70,
    ),
    "the grace period runs out before the signal": (
        "ownership/ending/annexes.py",
        "annex.deadline = node.now + node.policy.grace(attempt.job)",
        "annex.deadline = node.now",
        "before its grace period was over",
        6,
    ),
}


def seed_that_finds(complaint, source, *arguments):
    with start("--keep-going", *arguments, source=source) as simulation:
        try:
            if any(re.search(f"Violation: .*({complaint})", line) for line in simulation.stdout):
                return next(line.split()[1] for line in simulation.stdout if line.startswith("Seed "))
            return None
        finally:
            os.killpg(simulation.pid, signal.SIGKILL)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_simulation_finds(fault, tmp_path):
    name, right, wrong, complaint, known = FAULTS[fault]
    source = shutil.copytree(ROOT / "pylib", tmp_path / "pylib", ignore=shutil.ignore_patterns("__pycache__"))
    path = source / "condor_tether" / name
    assert path.read_text().count(right) == 1
    path.write_text(path.read_text().replace(right, wrong))
    if not seed_that_finds(complaint, source, "--first", str(known), "--histories", "1", "--processes", "1"):
        seed = seed_that_finds(complaint, source, "--histories", "20000")
        assert seed
        warnings.warn(f"the seed that finds this fault is now {seed}", stacklevel=1)
