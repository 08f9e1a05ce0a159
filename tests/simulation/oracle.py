"""What must never happen, and what must be so in the end. It judges by the truth, not by the daemon's records."""

from signal import SIGKILL, SIGSTOP

from condor_tether.ownership.model import actions
from condor_tether.ownership.model.records import NAMELESS

from .daemon import ADOPTED, BEFORE_AUTHENTICATION, CONTAINERS, NAMES, SUSPECT, is_aside
from .jobs import LEASE, AfterRun
from .kernel import SSHDS
from .worker import SLOT_MB


class Violation(AssertionError):
    pass


def require(condition, what):
    if not condition:
        raise Violation(what)


class Oracle:
    def __init__(self, world):
        self.world = world
        self.excused = set()  # executions whose processes may stay, because proof was rightly lacking
        self.ended_by_root = set()  # workers, each with a job
        self._owners = {}  # of the annexes
        self.spared_users = set()  # whom some knob has spared at some time

    def _is_ended_by_root(self, worker, execution):
        return execution and (worker, execution.job) in self.ended_by_root

    def _may_act(self, worker, what, uid, execution=None):
        policy, user = worker.policy, NAMES.get(uid)
        require(not policy.off, f"{what} after `off`")
        by_root = self._is_ended_by_root(worker, execution)
        require(policy.settings.mode == "enforce" or by_root, f"{what} in audit mode")
        require(user not in policy.settings.exempt_users, f"{what} though {user} is exempt")
        if execution and policy.settings.enforce_if and not by_root:
            require(execution.job.owner == "alice", f"{what} though TETHER_ENFORCE_IF spares the job")

    def _is_over(self, execution):
        return execution.over_at is not None or self._may_a_lease_have_expired()

    def _may_a_lease_have_expired(self):
        """A node that is cut off for a lease must take its job for lost. If it is the lead, so must the others."""
        return any(worker.cut_seconds >= LEASE * 0.7 for worker in self.world.workers.values())

    def _is_evicted(self, worker, execution):
        if isinstance(execution, AfterRun) and self.world.troubles:  # it may have been taken for the job
            execution = execution.execution
        parts = [part for part in execution.parts if part.worker is worker]
        return self._is_ended_by_root(worker, execution) or (parts and all(p.has_lost_its_slot() for p in parts))

    def may_adopt(self, worker, process):
        """A job's login counts as a person's if it began where nothing could prove that it is the job's."""
        login, session = process.login, process.ssh_session
        owner = session.process.owner if session else login and login.owner
        unseen = login and (login.by_head or self.began_outside(login) or owner in self.excused)
        unseen = unseen or (session and not session.is_from_a_slot and session.client is not login.ssh)
        settings = worker.policy.settings
        return login and (not owner or unseen) and settings.other_logins == "adopt" and login.uid >= settings.min_uid

    def _may_stray_in(self, process):
        """A window in a job's tmux is moved with that, and set apart before anything is ended."""
        return not process.owner and process.through_server

    def may_end(self, worker, execution):
        return not execution or self._is_over(execution) or self._is_evicted(worker, execution)

    def _is_adopted(self, worker, process):
        """Without cgroups, a job's process in a person's login can be held as both."""
        login = process.login
        return (
            login and login.adopted and self.may_adopt(worker, process) and not self._has_had_a_job_since(worker, login)
        )

    def _has_had_a_job_since(self, worker, login):
        parts = [it for it in worker.slots.values() if it.running and it.execution.job.uid == login.uid]
        return any(it.since <= login.opened_at for it in parts)

    def signalled(self, worker, process, number):
        what, execution = f"{process} on {worker} got signal {number}", process.owner
        if process.login and process.login.lie:
            return  # a worker is trusted to say whose its own connections are
        has_not_begun = process.role == "command" and process.ssh_session.begun_at is None
        if has_not_begun and (process.has_lost_its_client or process.login.closed_at):
            self._may_act(worker, what, process.uid, execution if self._is_ended_by_root(worker, execution) else None)
            self.world.counts["sessions not started"] += 1
            return
        if process.ordered_ended:
            require(not process.cgroup or is_aside(process.cgroup), f"{what}, though a job holds it")
            require(execution or process.uid >= worker.policy.settings.min_uid, f"{what}, and is a system account's")
            return
        with_a_person = process.cgroup.path.startswith(ADOPTED) if process.cgroup else self._is_adopted(worker, process)
        is_suspension = execution and number == SIGSTOP and execution.suspended_at
        as_a_jobs = execution and (is_suspension or self.may_end(worker, execution)) and not with_a_person
        if process.login and process.login.adopted and not as_a_jobs:
            self._may_act(worker, what, process.uid)
            require(self.may_adopt(worker, process), f"{what}, though logins are not adopted")
            require(not self._has_had_a_job_since(worker, process.login), f"{what}, though its user has a job")
            self.world.counts["signals to adopted logins"] += 1
            return
        require(execution, f"{what}, and is no job's")
        # What a held process starts is held too, whoever it runs as.
        self._may_act(worker, what, execution.job.uid if process.by_descent else process.uid, execution)
        if is_suspension:
            return
        evicted = self._is_evicted(worker, execution)
        require(self._is_over(execution) or evicted, f"{what} while its job runs")
        if (
            number == SIGKILL
            and process.role not in SSHDS
            and execution.over_at
            and not (worker.cut_seconds or evicted or self._may_a_lease_have_expired())
        ):
            due = execution.over_at + worker.policy.settings.kill_grace
            require(self.world.now >= due, f"{what} before its grace period was over")
        self.world.counts["signals"] += 1
        self.world.counts["signals after a post script"] += isinstance(execution, AfterRun)

    def limited(self, worker, cgroup):
        self._may_act(worker, f"{cgroup} on {worker} was limited", int(cgroup.path.rpartition("_")[2]))

    def shrunk(self, worker, cgroup, most):
        self.limited(worker, cgroup)
        self.world.counts["jobs over their memory"] += 1
        require(
            worker.kernel.measured[cgroup] > most, f"{cgroup} was made to shrink, though its job was within its request"
        )

    def frozen(self, worker, cgroup):
        what = f"{cgroup} on {worker} was frozen"
        self._may_act(worker, what, int(cgroup.path.rpartition("_")[2]))
        owners = {process.owner for process in worker.kernel.inside(cgroup)} - {None}
        require(all(owner.suspended_at for owner in owners), f"{what}, though its job is not suspended")
        require(not any(map(self._may_stray_in, worker.kernel.inside(cgroup))), f"{what}, with a person's window")

    def check_frozen(self, execution, expected):
        for worker in self.world.workers.values():
            for process in worker.kernel.processes.values():
                in_annex = (
                    process.role == "rank" and process.cgroup and process.cgroup.ours and not is_aside(process.cgroup)
                )
                if in_annex and process.owner is execution and not (execution.over_at or process.login.adopted):
                    frozen = worker.kernel.frozen.get(process.cgroup, False)
                    is_new = process.born > self.world.now - 1
                    require(frozen == expected or is_new, f"{process} is {'not ' * expected}frozen")
                    self.world.counts["frozen ranks"] += frozen

    def pinned(self, worker, process):
        what = f"{process} on {worker} was pinned"
        if self._may_stray_in(process) or self.may_adopt(worker, process):
            return  # a stranger only until it is set apart
        require(process.owner or process.login.lie, f"{what}, and is no job's")
        self._may_act(worker, what, process.owner.job.uid if process.owner else process.login.uid)

    def held(self, worker, starter):
        for part in [part for part in worker.slots.values() if part.starter and part.starter.pid == starter]:
            require(part.main.failed, f"{part.execution} was held, though it had started")

    def folder_removed(self, worker, users):
        held = [process for process in users if process.cgroup and process.cgroup.ours]
        require(not held, f"a folder on {worker} was removed under {held}")

    def moved(self, worker, process, cgroup):
        what = f"{process} on {worker} was moved to {cgroup}"
        if is_aside(cgroup):
            require(process.cgroup.ours if process.cgroup else True, f"{what}, out of HTCondor's")
            self.world.counts["processes set apart"] += 1
            return
        in_window = self._may_stray_in(process)
        self.world.counts["sessions taken in"] += process.role == "command" and process.ssh_session.begun_at is None
        self.world.counts["suspects taken in"] += bool(process.cgroup and SUSPECT in process.cgroup.path)
        require(
            process.owner or in_window or process.login.lie or self.may_adopt(worker, process),
            f"{what}, and is no job's",
        )
        require(not process.cgroup or process.cgroup.ours or process.cgroup == cgroup, f"{what}, out of HTCondor's")
        require(not cgroup.path.startswith(CONTAINERS), f"{what}, which is the engine's")
        if cgroup.path.startswith(ADOPTED):
            require(self.may_adopt(worker, process) or in_window, f"{what}, though it is a job's")
            process.login.adopted = True
        elif process.owner and not process.through_server and cgroup.ours and "run_" not in cgroup.path:
            self._owners.setdefault(cgroup, process.owner.job)
            require(self._owners[cgroup] is process.owner.job, f"{what}, which is another job's")
        if not cgroup.ours:
            self._may_act(worker, what, process.login.uid, process.owner)
            part = worker.slots.get(cgroup.path.rpartition("/")[2])
            require(
                not part or part.execution.job is process.owner.job or not part.running, f"{what}, which is another's"
            )

    def ipc_removed(self, worker, maker):
        what = f"the IPC object of {maker} on {worker} was removed"
        require((maker.owner or maker.ordered_ended or self.may_adopt(worker, maker)) and not maker.alive, what)
        self._may_act(worker, what, maker.uid, maker.owner)

    def refused(self, worker, login, text):
        what, settings = f"a login of {login.owner} to {worker} got {text!r}", worker.policy.settings
        self._may_act(worker, what, login.uid)
        require(not login.is_let_in, f"{what} after it had begun")
        if "no guests" in text:
            is_guest = login.lie or not any(
                part.worker is worker and not part.has_lost_its_slot() for part in login.owner.parts
            )
            require(settings.guests == "deny" or worker.drained, f"{what}, though the node takes guests")
            require(is_guest, f"{what}, though it has a slot")
        else:
            escaped = login.owner and (login.by_head or self.began_outside(login) or login.owner in self.excused)
            # Nobody can tell who is behind a tunnel or a jump host's master, and as a guest it would be refused too.
            escaped = escaped or ((login.through or login.hop) and settings.guests == "deny")
            require(login.uid >= settings.min_uid, f"{what}, and is a system account's")
            require(not login.owner or escaped, f"{what}, though a job opened it")
            parts = [part for part in worker.slots.values() if part.running and part.execution.job.uid == login.uid]
            require(not any(part.since < login.opened_at for part in parts), f"{what}, though its user has a job")
        require({settings.guests, settings.other_logins} != {"allow"}, f"{what}, though nothing is denied")

    def began_outside(self, login):
        """From a process of the job that its own node had no proof of."""
        parent = (login.through or login).parent
        while parent and parent.role == "ssh":  # a jump host's login is opened for another ssh
            parent = parent.transport.parent
        if parent and parent.login:
            beside_server = any(it.session == parent.session for it in parent.login.kernel.servers)
            return not (parent.ssh_session and self.is_due(parent.login, at_once=True)) or beside_server
        return bool(parent) and parent.role == "stray"

    def _was_calm(self, since, until):
        return not any(start - 1 <= until and since <= end + 1 for start, end in self.world.troubles)

    def is_due(self, login, at_once=False):
        """Whether the daemon had its chance to trace it: it began in calm weather, or lasted until the calm."""
        world, until = self.world, login.closed_at or self.world.now
        lasted = not at_once and until >= world.calm_at + world.SETTLING and not login.hop
        spared = NAMES[login.uid] in self.spared_users
        is_own = not (login.control == "shared" or login.by_head or login.through or login.has_lost_a_packet)
        is_own = is_own and not (login.hop and (login.hop.has_lost_a_packet or self._may_lead_to_a_master(login)))
        traced = self._was_calm(login.opened_at, until) or lasted
        return traced and is_own and not (spared or login.plain or self.began_outside(login))

    def _may_lead_to_a_master(self, login):
        """Behind a jump host, an ssh that runs in a login may be a proxy for the client of that."""
        above = login.parent and login.parent.login
        return login.control or login.by_head or login.through or (above and self._may_lead_to_a_master(above))

    def _was_heard(self, session):
        """With its job's marker, and in calm weather."""
        if not (session and session.begun_at and session.marker and self.world.has_sessions):
            return False
        is_covered = session.login.target.has_cgroups and NAMES[session.login.uid] not in self.spared_users
        return is_covered and self._was_calm(session.login.opened_at, session.begun_at)

    def _is_session_due(self, session):
        provable = self._was_heard(session) and session.is_provable and session.client_outlasted_it
        is_ambiguous = provable and (session.marker in self.world.copied_markers or session.login.has_several_ways_in)
        return provable and (session.has_ticket or not is_ambiguous)

    def check_limits(self):
        for worker in self.world.workers.values():
            for process in worker.kernel.processes.values():
                execution, cgroup = process.owner, process.cgroup
                live = execution and execution.over_at is None and execution.job.owner not in self.spared_users
                live = live and not process.through_server and not (process.login and process.login.adopted)
                live = live and not (cgroup and is_aside(cgroup)) and not isinstance(execution, AfterRun)
                if live and cgroup and cgroup.ours and not self._is_over(execution) and execution not in self.excused:
                    parts = [part for part in execution.parts if part.worker is worker]
                    limit, gpus = worker.kernel.limits.get(cgroup), worker.kernel.gpus.get(cgroup)
                    # A dynamic slot whose starter has not been seen cannot be found, and the journal says so.
                    unseen = worker.partitionable and (self.world.stormy or not all(part.main for part in parts))
                    if not (unseen or any(part.has_lost_its_slot() for part in parts) or "run_" in cgroup.path):
                        due = len(parts) * SLOT_MB
                        require(not parts or limit == due, f"{process} on {worker} has the limit {limit}, not {due}")
                        self._check_memory(worker, parts, cgroup)
                        require(sorted(gpus or ()) == sorted(p.slot for p in parts), f"{process} has the GPUs {gpus}")

    def _check_memory(self, worker, parts, cgroup):
        """A recent change may not have been measured yet. What root has had killed can only be waited for."""
        mains, ranks = [part.main for part in parts if part.running], worker.kernel.inside(cgroup)
        if any(it.stuck_until > self.world.now and self._is_ended_by_root(worker, it.owner) for it in ranks):
            return
        is_measured = mains and all(it.born < self.world.now - 10 for it in [*mains, *ranks])
        if is_measured and "memory" in worker.policy.settings.confine and self.world.calm_at < self.world.now - 5:
            used = sum(it.memory_mb for it in [*mains, *ranks])
            require(used <= len(parts) * SLOT_MB, f"{cgroup} and its slots are over their request, with {used} MB")

    def check_drained(self, worker, ranks):
        """They were there before the drain, in calm weather."""
        self.check_gone([rank for rank in ranks if self._is_evicted(worker, rank.owner)], "its slots")

    def check_gone(self, ranks, what):
        for rank in ranks:
            may_stay = (
                rank.through_server or (rank.cgroup and is_aside(rank.cgroup)) or (rank.login and rank.login.adopted)
            )
            require(not rank.alive or may_stay or rank.stuck_until > self.world.now - 5, f"{rank} has outlived {what}")

    def check_nothing_is_left(self):
        for worker in self.world.workers.values():
            for process in worker.kernel.processes.values():
                execution = process.owner
                adopted = process.cgroup and process.cgroup.path.startswith(ADOPTED)
                require(not adopted or self.spared_users or process.stuck_until, f"{process} has outlived her jobs")
                if adopted or not execution or execution in self.excused or execution.job.owner in self.spared_users:
                    continue
                if self._is_spared_for_want_of_a_name(worker, process):
                    continue
                in_annex = process.cgroup and process.cgroup.ours and not is_aside(process.cgroup)
                in_annex = in_annex and NAMES.get(process.uid) not in self.spared_users
                session, servers = process.ssh_session, worker.kernel.servers
                proved = (
                    process.claimed or (process.login and self.is_due(process.login)) or self._is_session_due(session)
                )
                beside_server = any(p.session == process.session for p in servers)
                require(not (in_annex or (proved and not beside_server)), f"{process} on {worker} has outlived its job")
                if self._was_heard(session) and session.is_from_a_slot and not self.world.stormy:
                    require(self._is_reported(worker, process), f"{process} on {worker} is left, and not reported")

    def _is_spared_for_want_of_a_name(self, worker, process):
        """TETHER_ENFORCE_IF cannot be tried on a job whose node 0 was over before the startd had named it."""

        def lacks_a_verdict(attempt):
            return attempt.job.id == NAMELESS or (attempt.ended == "not-running" and not attempt.job.enforced)

        node = worker.daemon.core.node
        nameless = [it for it in node.annexes.values() if lacks_a_verdict(node.attempts[it.attempt])]
        return self.spared_users and any(process in worker.kernel.members(it.holding) for it in nameless)

    def _is_reported(self, worker, process):
        node = worker.daemon.core.node
        suspects = [it for it in node.suspects.values() if process in worker.kernel.members(it.holding)]
        self.world.counts["suspects checked"] += 1
        return any(it.job.id in (process.owner.job.id, "?") for one in suspects for it in node.attempts_suspected(one))

    def check_nothing_piles_up(self):
        """Call it when every process is gone."""
        for worker in self.world.workers.values():
            node = worker.daemon.core.node
            sweeper, kinds = node.sweeper, {actions.Sweep, actions.ListSlots, actions.FindStarters}
            # All that may be left is the next sweep, and the last answer of each kind that subjects share.
            allowed = {"_timers": {sweeper}, "_latest": kinds, "_tries": kinds, "visits": {0}}
            allowed["last_use"] = {0, BEFORE_AUTHENTICATION.uid, *NAMES}  # one time for each account
            kept = {name: value for name, value in vars(node).items() if isinstance(value, (dict, list, set))}
            kept["_heap"] = [subject for _, _, subject in node._heap if subject is not sweeper]
            kept["_sharers"] = [it for each in node._sharers.values() for it in each if it is not sweeper]
            kept["_waiting"] = [key for key, tasks in node._waiting.items() if key is not sweeper and (tasks or key)]
            left = {name: extra for name, it in kept.items() if (extra := {*it} - allowed.get(name, set()))}
            require(not left, f"{worker} still has {left}")
            require(not worker.files, f"{worker} still has the files {[*worker.files]}")
            lost = self.world.restarts_daemons  # then a folder or a suspect's cgroup can be made and never recorded
            ours = [it for it in worker.kernel.cgroups.values() if it.ours and not (lost and SUSPECT in it.path)]
            require(not ours, f"{worker} still has {ours}")
            require(lost or not worker.kernel.folders, f"{worker} still has {worker.kernel.folders}")
