"""One history: a storm of jobs, people and faults, then a calm in which every job ends. The seed decides all of it."""

import heapq
import itertools
import random
from collections import Counter

from condor_tether.handles import Account, Holding
from condor_tether.knobs import CONFINEMENTS
from condor_tether.ownership.model import events
from condor_tether.ownership.model.actions import Sweep
from condor_tether.ownership.model.records import Suspect
from condor_tether.ownership.upkeep.sweeps import LINGER

from .daemon import ADOPTED, ONLY_ALICE, USERS, is_aside, replace_the_kernel
from .jobs import LEASE, Job
from .kernel import Process
from .oracle import Oracle
from .ssh import Login
from .stranger import Stranger
from .worker import Worker

FAULTS = "crash lose_state hang reboot cut block shortage names schedd collector loss mode switch narrow exempt lie"
FAULTS += " drain stop end_job failed_start vacate suspend crowd"
STORM = 15

replace_the_kernel()


class History:
    SETTLING = 35

    def __init__(self, seed, verbose=False):
        self.random, self.verbose = random.Random(seed), verbose
        self.now, self._queue, self.number = 1000.0, [], itertools.count(1).__next__
        self.has_docker = seed % 8 == 3
        self.shares, self.loses_packets, self.stormy = seed % 4 == 1 or seed % 16 == 2, seed % 3 != 0, False
        self.adopts, self.has_stranger = seed % 8 == 2, seed % 7 == 5
        self.has_partitionable_slots = seed % 3 == 1
        self.has_sessions = seed % 5 != 0  # else as after `setup --no-sessions`, or with a ~/.ssh/rc
        self.has_a_portal = seed % 11 < 3  # alice is a system account
        self.has_logind = seed % 2 == 0
        self.hangs_startds = seed % 13 < 6  # during each shortage
        self.copied_markers = set()
        self.counts, self.oracle = Counter(), Oracle(self)
        self.jobs, self.executions, self.logins, self.connections, self.troubles = {}, [], [], {}, []
        self.collector_hangs = self.schedd_hangs = False
        self.calm_at, self._last_delivery = float("inf"), {}
        # A few kinds of fault in each, so that every pair of them gets histories of its own.
        self.faults = self.random.sample(FAULTS.split(), self.random.choice((0, 1, 2, 2, 3, 5)))
        self.faults = ["suspend"] if seed % 20 == 19 else self.faults  # only alone is its outcome checked
        self.restarts_daemons = bool({"crash", "lose_state", "reboot", "stop"} & {*self.faults})
        names = "abc"[: self.random.choice((2, 2, 2, 2, 3))]
        self.workers = {name: Worker(self, name, has_cgroups=self.random.random() < 0.9) for name in names}

    def at(self, time, step, *arguments):
        heapq.heappush(self._queue, (time, self.number(), step, arguments))

    def after(self, seconds, step, *arguments):
        self.at(self.now + seconds, step, *arguments)

    def delay(self):
        return 0.3 if "loss" in self.faults and self.random.random() < 0.1 else self.random.random() / 100

    def send(self, source, target, lost, step, *arguments):
        """Messages between two workers keep their order."""
        parted = self.now < max(source.cut_until, target.cut_until, source.blocked_until, target.blocked_until)
        if source is not target and (parted or ("loss" in self.faults and self.random.random() < 0.1)):
            lost()
        else:
            time = max(self.now + self.delay(), self._last_delivery.get((source, target), 0))
            self._last_delivery[source, target] = time
            self.at(time, step, *arguments)

    def pick(self, choices):
        choices = list(choices)
        return self.random.choice(choices) if choices else None

    def log(self, worker, what):
        if self.verbose:
            print(f"{self.now:9.3f} {worker}  {what}")

    def troubled(self, seconds):
        self.troubles.append((self.now, self.now + seconds))

    def run_for(self, seconds):
        end, queue = self.now + seconds, self._queue
        while queue and queue[0][0] <= end:
            time, _, step, arguments = heapq.heappop(queue)
            self.now = max(self.now, time)
            step(*arguments)
        self.now = max(self.now, end)

    def play(self):
        """Raises Violation."""
        chance, workers = self.random.random, self.workers.values()
        for worker in workers:
            denials = {knob: "deny" for knob in ("other_logins", "guests") if chance() < 0.2}
            denials.update({"other_logins": "adopt"} if self.adopts else {})
            denials.update({"guests": "undrained"} if "drain" in self.faults and chance() < 0.5 else {})
            denials.update({"min_uid": USERS["alice"] + 1} if self.has_a_portal else {})
            worker.configure(remove_ipc=True, confine=CONFINEMENTS[: self.random.choice((3, 4, 5))], **denials)
            worker.start_daemon()
        if "loss" in self.faults:
            self.troubled(STORM + 1)
        for _ in range(self.random.choice((1, 1, 1, 1, 2, 3))):
            self.after(chance() * STORM / 8, self.submit)
        for _ in range(self.random.randint(1, 4)):
            deeds = (self.end_a_job, self.end_a_job, self.person, self.escape, self.hop, self.switch_user)
            self.after(chance() * STORM, self.pick(deeds))
        for _ in range(self.random.randint(1, 3) if self.shares else 0):
            opens = self.pick(
                (self.open_master, self.open_master, self.crowd_her_master, self.open_tunnel, self.start_server)
            )
            self.after(chance() * STORM / 3, opens)
        for _ in range(self.random.randint(1, 8) if self.shares else 0):
            self.after(
                STORM / 4 + chance() * STORM / 3, self.pick((self.share, self.share, self.use_tunnel, self.join))
            )
        for _ in range(self.random.randint(1, 3) if self.shares or self.adopts else 0):
            self.after(chance() * STORM / 2, self.pick((self.through_head, self.person, self.end_unowned)))
        for _ in range(3 if self.has_stranger else 0):
            self.after(chance() * STORM / 2, Stranger(self).strike)
        for fault in [fault for fault in self.faults if fault != "loss"] * self.random.randint(1, 2):
            self.after(chance() * STORM * 0.8, lambda name: getattr(self, name)(self.pick(workers)), fault)
        self.run_for(STORM)
        self.stormy, self.faults = bool(self.faults), []
        self.run_for(max([0, *(end - self.now for _, end in self.troubles if end < float("inf"))]))
        self.troubles = [(start, min(end, self.now)) for start, end in self.troubles]
        self.calm_at = self.now
        for worker in workers:
            if not worker.policy.enforcing:
                worker.configure(off=False, mode="enforce")
        # Long enough for whatever has been failing to be tried again.
        retrying = (self.troubles and self.connections) or any(worker.short_until for worker in workers)
        self.run_for(self.SETTLING + 1 if retrying else 6)
        self.oracle.check_limits()
        for execution in self.executions:
            execution.leave_queue()
        self.run_for(8)
        left = [process for worker in workers for process in worker.kernel.processes.values()]
        if any(it.owner or (it.cgroup and it.cgroup.path.startswith(ADOPTED)) for it in left):
            self.run_for(LEASE + 7)
        self.oracle.check_nothing_is_left()
        if chance() < 0.2:  # only now and then, because it is slow
            self._wait_until_all_is_forgotten()
        return self.counts

    def _wait_until_all_is_forgotten(self):
        workers = self.workers.values()
        for worker in workers:
            worker.configure(sweep_interval=LINGER + 100)
            for process in list(worker.kernel.processes.values()):
                worker.kernel.exit(process)
        self.run_for(LINGER + 110)
        for _ in range(3):
            nodes = [worker.daemon.core.node for worker in workers]
            if any(worker.files for worker in workers) or any({*it.visits} - {0} for it in nodes):
                self.run_for(LINGER + 110)
        while any(worker.daemon.core.node.is_out(Sweep, Sweep) for worker in workers):
            self.run_for(1)
        self.oracle.check_nothing_piles_up()
        self.counts["checks that all is forgotten"] += 1

    # What jobs and people do

    def submit(self):
        size = self.random.choice((1, 1, 1, 2, 2, 3))
        job = Job(self, self.random.choice(("alice", "alice", "bob")), size, size > 1 and self.random.random() < 0.3)
        self.jobs[job.id] = job
        job.start()

    def on_running(self, part):
        part.since = self.now
        for _ in range(self.random.choice((0, 1, 1, 2))):
            self.after(self.random.choice((0, 0.5, 4)), self.log_in_from, part.worker, part.main)
        if self.random.random() < 0.2:
            self.after(self.random.choice((0.3, 3)), part.kernel.exit, part.main)

    def on_logged_in(self, session):
        """A rank that is told to end may well log in somewhere, to save its state."""
        if session.process.owner and not session.plain and self.random.random() < 0.3:
            self.after(self.random.choice((0, 1, 8)), self.log_in_from, session.login.target, session.process)

    def _clear_slices(self):
        """systemd removes the empty cgroups in the slice of a user who has no session left."""
        for kernel in [worker.kernel for worker in self.workers.values() if self.has_logind]:
            for cgroup in [it for it in kernel.cgroups.values() if it.ours and "run_" not in it.path]:
                self.counts["empty annexes removed by systemd"] += kernel.remove_cgroup(cgroup)

    def log_in_from(self, worker, process, target=None):
        self._clear_slices()
        if process.stuck_until <= self.now < self.calm_at and worker.kernel.alive(process.pid):
            target, route = target or self.pick(self.workers.values()), self._some_route() if self.shares else "direct"
            Login(self, worker, process, target, self.random.choice((0.1, 0.1, 0)), route=route)

    def _some_route(self):
        return self.pick(("direct", "direct", "proxy", self.pick(self.workers.values())))

    def switch_user(self):
        """A job logs in as another user, whose processes are none of its own."""
        if part := self._running_part():
            other = USERS["bob" if part.main.uid == USERS["alice"] else "alice"]
            Login(self, part.worker, part.main, self.pick(self.workers.values()), 0.1, other)

    def hop(self):
        worker = self.pick(self.workers.values())
        if process := self.pick(p for p in worker.kernel.processes.values() if p.role in ("rank", "stray", "work")):
            self.log_in_from(worker, process)

    def _some_process(self, *roles, where=lambda worker, process: True):
        everyone = [(worker, p) for worker in self.workers.values() for p in worker.kernel.processes.values()]
        at_work = [(worker, p) for worker, p in everyone if p.role != "command" or p.ssh_session.begun_at]
        return self.pick((worker, p) for worker, p in at_work if p.role in roles and where(worker, p)) or (None, None)

    def _someone(self):
        """A process of a job's, or a person's shell."""
        worker, process = self._some_process("main", "rank", where=lambda _, p: p.owner and p.stuck_until <= self.now)
        if process and self.random.random() < 0.3:
            return worker, worker.kernel.spawn(process.uid, None, "shell", session=self.number())
        return worker, process

    def open_master(self):
        worker, process = self._someone()
        if process:
            control = self.pick(("shared", "shared", "private")) if process.owner else "shared"
            route = "head" if self.random.random() < 0.15 else self._some_route()
            Login(self, worker, process, self.pick(self.workers.values()), 0.1, control=control, route=route)

    def share(self):
        """Over a master goes a command of any job of that user's, or her own, maybe with a copy of a job's marker."""
        if not (login := self.pick(it for it in self.connections.values() if it.control and it.command)):
            return
        _, parent = self._some_process(
            "main", "command", where=lambda w, p: w is login.home and p.uid == login.uid and p.stuck_until <= self.now
        )
        if login.control == "private":
            parent = login.parent
        elif not parent or (parent.login and parent.login.lie) or self.random.random() < 0.4:
            copied = parent.marker if parent and self.random.random() < 0.5 else ""
            self.copied_markers.add(copied)
            parent = login.home.kernel.spawn(login.uid, None, "shell", marker=copied, session=self.number())
            self.after(3, login.home.kernel.exit, parent)
        if parent.role == "command":  # it has the marker of its session, and may not be proved the job's itself
            self.copied_markers.add(parent.marker)
        if parent.alive:
            parent.sends_nothing = self.random.random() < 0.2
            login.share(parent, self.pick((0.05, 2, 0)), self.pick((None, None, None, 0.005, 0.0105, 0.02)))
            parent.sends_nothing = False

    def crowd_her_master(self):
        """She and a job use it at the same time. She may have the job's marker, and may lose her client."""
        if not (part := self._running_part()):
            return
        marker = self.pick(("", part.main.marker))
        self.copied_markers.add(marker)
        shell = part.kernel.spawn(part.main.uid, None, "shell", marker=marker, session=self.number())
        login = Login(self, part.worker, shell, self.pick(self.workers.values()), 0.1, control="shared")
        first, second = self.random.sample([shell, part.main], 2)

        def use(parent, *how):
            if login.command and login.root.alive and parent.alive:
                login.loss_rate *= 3
                login.share(parent, *how)

        self.after(2, use, first, 3)
        self.after(2.5, use, second, 0.05, self.pick((None, 0.005, 0.005)))

    def open_tunnel(self):
        worker, process = self._someone()
        if process:
            target, kind = self.pick(self.workers.values()), self.pick(("local", "remote"))
            Login(self, worker, process, target, 0, tunnel=kind, route=self._some_route())

    def use_tunnel(self):
        """She logs in through it from the submit host, or one of her jobs does."""
        if tunnel := self.pick(it for it in self.connections.values() if it.tunnel and it.is_let_in):
            worker, parent = self._some_process("main", where=lambda _, p: p.uid == tunnel.uid)
            worker, parent = (worker, parent) if self.random.random() < 0.4 else (None, None)
            Login(self, worker, parent, self.pick(self.workers.values()), 0.1, tunnel.uid, through=tunnel)

    def through_head(self):
        """A job logs in by way of the submit host, and so may a person there who has sourced its environment."""
        if part := self._running_part():
            target = self.pick(self.workers.values())
            Login(self, part.worker, part.main, target, self.pick((0.1, 1)), route="head")
            if self.random.random() < 0.5:
                sourced = Process(None, part.main.uid, None, "shell", marker=part.main.marker)
                self.after(self.pick((0, 0.5, 3)), Login, self, None, sourced, target, 2)

    def end_unowned(self):
        """Root names any process, rightly or not."""
        worker, process = self._some_process("rank", "work", "main")
        if worker and worker.daemon and not self.faults and not process.through_server:
            in_no_job = not process.cgroup or is_aside(process.cgroup)
            process.ordered_ended = in_no_job and process.role != "main"
            held = Suspect("", Account("", process.uid), "", [], "", Holding().following([process.pid]))
            if not any(other.parent is process for other in worker.kernel.processes.values()):
                worker.daemon.call(lambda it: events.EndSuspect(it, "", {}, held), lambda _: None, lambda: None)

    def start_server(self):
        worker, rank = self._some_process("rank", where=lambda _, p: p.owner)
        if rank:
            worker.kernel.spawn(rank.uid, rank, "server", through_server=True).parent = None

    def join(self):
        """A person logs in, opens a window of her own in a running job's tmux, and may detach something from it."""
        worker, server = self._some_process("server")

        def open_window():
            answers = server.alive and not (server.stopped or worker.kernel.frozen.get(server.cgroup))
            if login.command and login.command.alive and answers and not self.oracle.may_end(worker, server.owner):
                work = worker.kernel.spawn(server.uid, server, "work", owner=None, ssh_session=None)
                work.parent = server if self.troubles or self.faults else self.pick((server, None))

        if server:
            login = Login(self, None, None, worker, 1, server.uid, plain=True)
            self.after(0.5, open_window)

    def _running_part(self):
        return self.pick(part for worker in self.workers.values() for part in worker.slots.values() if part.running)

    def end_a_job(self):
        if not (part := self._running_part()):
            return
        job, how = (
            part.execution.job,
            self.pick(("exit", "exit", "remove", "kill starter", "lose shadow", "checkpoint")),
        )
        self.log(part.worker, (how, part.execution, part.rank))
        for worker in self.workers.values():
            for rank in [p for p in worker.kernel.processes.values() if p.role == "rank" and p.owner is part.execution]:
                if self.random.random() < 0.3:
                    self.after(self.random.choice((0.01, 0.02, 0.05, 1, 2, 2.05)), self.log_in_from, worker, rank)
        if how == "checkpoint" and job.checkpoints and part.execution.in_queue:
            part.checkpoint()
        elif how == "remove":
            part.execution.leave_queue()
        elif how == "kill starter":
            part.kill_starter()
        elif how == "lose shadow":
            part.execution.leave_queue(evict=False)
        else:
            part.kernel.exit(part.main)
        if how in ("kill starter", "lose shadow") and job.current is part.execution:
            self.after(1, job.start)

    def escape(self):
        """By `at`, by a systemd scope, by sudo to another user, as a child that leaves the slot, or with no marker."""
        if not (part := self._running_part()) or part.client:
            return
        how, traits = self.pick(("at", "scope", "sudo", "child", "slip", "namespace")), {"cgroup": None}
        if how in ("slip", "namespace"):
            self._escape_unmarked(part, in_namespace=how == "namespace")
            return
        if how == "at":
            traits.update(under_atd=True, session=self.number())
        stray = part.kernel.spawn(USERS["carol"] if how == "sudo" else part.main.uid, part.main, "stray", **traits)
        stray.in_user_scope, stray.parent = how == "scope", part.main if how in ("sudo", "child") else None
        stray.claimed = how == "scope" and bool(stray.marker) and not self.faults
        if how == "sudo":
            part.worker.configure(exempt_users=(*part.worker.policy.settings.exempt_users, "carol"))

    def _escape_unmarked(self, part, in_namespace):
        """It leaves the slot after a sweep has seen it there, or is found only in the job's network namespace."""
        stray, is_calm = part.kernel.spawn(part.main.uid, part.main, "stray", marker=""), not self.faults

        def leave():
            if part.running and part.worker.has_cgroups:
                stray.cgroup, stray.parent = None, None
                # The sweep after the job's end still finds one that has slipped out, but not a namespace's founder.
                stray.claimed = is_calm and not in_namespace
                self.after(interval + 1, lambda: setattr(stray, "claimed", stray.claimed or (is_calm and part.running)))

        interval = part.worker.policy.settings.sweep_interval
        if in_namespace:
            stray.namespace_founder = part.main
            # A person has entered it too, and has left something there.
            part.kernel.spawn(stray.uid, None, "work", session=self.number(), namespace_founder=part.main)
        self.after(0 if in_namespace else interval + 1, leave)

    def person(self):
        """She may source a running job's environment, and run something in it in any of the usual ways."""
        part, uid, source = (
            self._running_part(),
            USERS[self.pick(("alice", "bob"))],
            self.pick([None, *self.workers.values()]),
        )
        target, uid = (part.worker, part.main.uid) if part else (self.pick(self.workers.values()), uid)
        shell = source and source.kernel.spawn(uid, None, "shell", session=self.number())
        login = Login(self, source, shell, target, self.pick((2, 0)), uid)

        def work():
            if part and login.command and login.command.alive:
                process = login.kernel.spawn(uid, login.command, "work", marker=part.main.marker)
                how = self.pick(("foreground", "detached", "at", "scope"))
                process.parent, process.in_user_scope = login.command if how == "foreground" else None, how == "scope"
                if how == "at" and self.oracle.is_due(login, at_once=True):
                    process.under_atd, process.session = True, self.number()

        self.after(1, work)

    # Faults

    def crash(self, worker, damage=lambda: None):
        seconds = self.pick((0.5, 2, 15))
        self.log(worker, ("crash", seconds))
        self.troubled(seconds + 3)
        worker.stop_daemon()
        damage()
        self.after(seconds, worker.start_daemon)

    def lose_state(self, worker):
        def damage():
            share = self.pick((0.4, 1))
            worker.files = {name: text for name, text in worker.files.items() if self.random.random() > share}
            self.log(worker, ("files left", [*worker.files]))
            # What was followed by lineage has no cgroup to carry a label.
            followed = (p for p in worker.kernel.processes.values() if not (p.cgroup and p.cgroup.ours))
            self.oracle.excused.update(p.owner for p in followed if p.role != "main" and p.owner)

        self.crash(worker, damage)

    def hang(self, worker, choices=(3, 10, LEASE + 30)):
        seconds = self.pick(choices)
        self.log(worker, ("hang", seconds))
        self.troubled(seconds + 3)
        if worker.daemon:
            worker.daemon.hung_until = max(worker.daemon.hung_until, self.now + seconds)

    def reboot(self, worker):
        def lose_everything():
            kernel, parts = worker.kernel, list(worker.slots.values())
            worker.boot()
            for part in parts:
                if not (part.exited and part.execution.job.wait_for_all):
                    # The shadow notices only later.
                    self.after(self.pick((1, 25)), part.execution.leave_queue)
                    if part.rank == 0 and not part.execution.job.wait_for_all:
                        part.execution.end()
                part.checkpointing = True  # so its script's exit does not reach the shadow
            for process in list(kernel.processes.values()):
                kernel.exit(process)
            for other in self.workers.values():
                for rank in [p for p in other.kernel.processes.values() if p.role == "rank" and p.owner]:
                    self.after(self.pick((1, 3)), self.log_in_from, other, rank, worker)

        self.crash(worker, lose_everything)

    def _for_a_while(self, worker, what, choices=(3, 3, 15, LEASE + 30)):
        seconds = self.pick(choices)
        self.log(worker, (what, seconds))
        self.troubled(seconds + 3)
        setattr(worker, what, max(getattr(worker, what), self.now + seconds))
        return seconds

    def cut(self, worker):
        worker.cut_seconds += self._for_a_while(worker, "cut_until")

    def block(self, worker):
        self._for_a_while(worker, "blocked_until")

    def shortage(self, worker):
        worker.failure_rate = self.pick((0.3, 1))
        self._for_a_while(worker, "short_until", (3, 10, 30))

    def names(self, worker):
        self._for_a_while(worker, "no_names_until", (3, 15))

    def schedd(self, worker):
        """It hangs, and with it some lead's daemon. It takes several leases to add up one of unanswered questions."""
        self.troubled(LEASE * 4)
        self.schedd_hangs = True
        self.after(LEASE * 4, setattr, self, "schedd_hangs", False)
        self.hang(worker, (3, LEASE + 30, LEASE * 4))

    def collector(self, worker):
        self.collector_hangs = True
        self.after(15, setattr, self, "collector_hangs", False)

    def mode(self, worker):
        worker.configure(mode="audit")
        self.after(self.pick((2, 20)), lambda: worker.configure(mode="enforce"))

    def switch(self, worker):
        seconds = self.pick((2, 15))
        self.troubled(seconds + 1)
        worker.configure(off=True)
        self.after(seconds, lambda: worker.configure(off=False))

    def narrow(self, worker):
        self.oracle.spared_users.add("bob")
        for each in self.pick(([worker], self.workers.values())):
            each.configure(enforce_if=ONLY_ALICE)

    def exempt(self, worker):
        self.oracle.spared_users.add("bob")
        worker.configure(exempt_users=(*worker.policy.settings.exempt_users, "bob"))

    def drain(self, worker):
        """A parallel job goes on if it loses another node than its first."""
        if worker.drained:
            return  # what has logged in since the first time is a guest
        worker.drained, parts = True, list(worker.slots.values())
        ranks = [p for p in worker.kernel.processes.values() if p.role == "rank" and p.owner and p.cgroup]
        seen = [rank for rank in ranks if all(part.running or part.exited for part in rank.owner.parts)]
        for part in parts:
            (part.evict if part.rank and part.running else part.execution.leave_queue)()
        if self.faults == ["drain"] and worker.has_cgroups:
            self.after(14, self.oracle.check_drained, worker, seen)

    def stop(self, worker):
        """HTCondor stops, and the daemon with it once it is done. Both come back."""
        if worker.stopped:
            return
        fast, parts, daemon = self.random.random() < 0.5, list(worker.slots.values()), worker.daemon
        led = [part.execution for part in parts if part.rank == 0 and part.running]
        everyone = [process for each in self.workers.values() for process in each.kernel.processes.values()]
        ranks = [
            p for p in everyone if p.role == "rank" and p.cgroup and p.owner in led and not p.owner.job.wait_for_all
        ]
        calm = self.faults == ["stop"] and not self.troubles
        self.troubled(30)
        worker.stopped = True
        for part in parts:
            if part.rank == 0 or not part.running:
                part.execution.leave_queue()
            part.evict()
        for part in (part for execution in self.executions for part in execution.parts if part.worker is worker):
            part.stopped = part.stopped or fast

        def gone(*_):
            if worker.daemon is daemon and worker.stopped:
                worker.stop_daemon()

        def back():
            self.oracle.check_gone(ranks if calm and len(self.troubles) == 1 else [], "a stop of its lead")
            worker.stopped = False
            worker.start_daemon()

        if daemon:
            daemon.call(lambda ticket: events.Stopping(ticket, fast, True), gone, gone)
        self.after(25, back)

    def vacate(self, worker):
        """A removed job takes its time, within its lease, while one node cannot hear its lead."""
        part = self._running_part()
        is_whole = part and all(it.running for it in part.execution.parts) and not part.execution.job.wait_for_all
        if is_whole and self.faults == ["vacate"] and not self.troubles:
            part.execution.in_queue = False
            self.after(self._for_a_while(worker, "blocked_until", (LEASE * 0.7,)), part.execution.leave_queue)

    def suspend(self, worker):
        """The startd suspends a job, or the job stops itself. The daemon sees that its processes are stopped."""
        part = self.pick(it for it in worker.slots.values() if it.running and it.execution.job.size == 1)
        if not part or part.execution.suspended_at or part.main.stopped:
            return
        execution, by_startd, calm = part.execution, self.random.random() < 0.7, self.faults == ["suspend"]
        execution.suspended_at, part.main.stopped = self.now if by_startd else None, True

        def observe(stopped, until):
            runs = worker.daemon.core.node.live_runs() if worker.daemon else ()
            for run in [run for run in runs if run.starter == (part.starter and part.starter.pid) and part.running]:
                worker.daemon.when_awake(worker.daemon.feed, events.Observed(run.attempt, stopped, False))
            if part.running and self.now < until:
                self.after(1, observe, stopped, until)

        def resume():
            if calm:
                self.oracle.check_frozen(execution, by_startd)
                self.after(3, self.oracle.check_frozen, execution, False)
            execution.resumed_at = self.now
            observe(False, self.now + 5)

        observe(True, self.now + 3)
        self.after(4, resume)

    def crowd(self, worker):
        """The scripts of a parallel job's other nodes exit, and a new job may get their slots."""
        for part in [part for part in worker.slots.values() if part.rank and part.running]:
            part.kernel.exit(part.main)
        self.after(2.5, self.submit)

    def failed_start(self, worker):
        """The wrapper fails in front of a job, or of the sshd of condor_ssh_to_job."""
        if not (part := self.pick(part for part in worker.slots.values() if part.running)):
            return
        wrapper = part.main if self.random.random() < 0.5 else part.kernel.spawn(part.main.uid, part.starter, "post")
        wrapper.failed = True

        def tell(daemon, ticket):
            if not part.main.alive:
                return None
            return events.StartFailed(ticket, daemon.describe(part.starter), wrapper.pid, "reason", 2)

        worker.ask_daemon(tell, lambda _: part.kernel.exit(wrapper))

    def end_job(self, worker):
        attempts = worker.daemon.core.node.attempts.values() if worker.daemon else ()
        if attempt := self.pick(attempt for attempt in attempts if attempt.job.id in self.jobs):
            self.oracle.ended_by_root.add((worker, self.jobs[attempt.job.id]))
            worker.daemon.call(lambda ticket: events.EndJob(ticket, [attempt.id]), lambda _: None, lambda: None)

    def lie(self, worker):
        known = worker.daemon.core.node.attempts.values() if worker.daemon else ()
        if attempt := self.pick(attempt for attempt in known if not attempt.ended and attempt.job.owner):
            uid, source = USERS[attempt.job.owner], self.pick(self.workers.values())
            shell = source.kernel.spawn(uid, None, "shell")
            Login(self, source, shell, worker, 0.1, plain=True, lie=worker.daemon.lie_about(attempt, uid))
