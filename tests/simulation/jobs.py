"""Made-up HTCondor and sshd: jobs, their executions, and logins."""

from condor_tether.ownership.model import events
from condor_tether.ownership.model.facts import QueueEntry
from condor_tether.ownership.model.records import Job as JobAd

from .daemon import CONDOR, CONTAINERS, USERS
from .ssh import Login
from .worker import SLOTS

LEASE = 40


class Job:
    def __init__(self, world, owner, size, wait_for_all):
        self.world, self.owner, self.size, self.wait_for_all = world, owner, size, wait_for_all
        self.id, self.uid = f"{world.number()}.0", USERS[owner]
        self.current, self.started, self.checkpoints = None, 0, size == 1 and world.random.random() < 0.5
        self.in_docker = world.has_docker and size == 1 and not self.checkpoints

    def start(self):
        free = [
            (w, slot)
            for w in self.world.workers.values()
            for slot in SLOTS
            if not (slot in w.slots or w.drained or w.stopped)
        ]
        if len(free) >= self.size and not (self.current and self.current.in_queue):
            self.started = max(int(self.world.now), self.started + 1)
            previous = self.current.slots[0] if self.current else ""
            self.current = Execution(self, self.world.random.sample(free, self.size), previous)
            for part in self.current.parts:
                self.world.after(self.world.random.choice((0, 0, 0.5, 3)), part.start)

    def queue_entry(self):
        return QueueEntry(2 if self.current.in_queue else 3, self.started)


class Execution:
    """What the daemon calls an attempt. It is over when node 0's script is, or when the schedd has given it up."""

    def __init__(self, job, places, previous_slot):
        self.job, self.world, self.previous_slot, self.started = job, job.world, previous_slot, job.started
        self.slots = [f"{slot}@{worker.name}" for worker, slot in places]
        self.parts = [Part(self, rank, *place) for rank, place in enumerate(places)]
        self.shadow, self.over_at, self.in_queue = f"shadow{self.world.number()}", None, True
        self.suspended_at = self.resumed_at = None
        self.world.executions.append(self)

    def __repr__(self):
        return f"{self.shadow} of {self.job.owner}'s job {self.job.id} in {self.slots}, over at {self.over_at}"

    def ad(self, rank, expression):
        job, verdict = self.job, not expression or self.job.owner == "alice"
        return JobAd(
            *(job.id, "schedd", job.owner, job.owner, self.slots, job.size > 1, job.wait_for_all),
            started=0 if rank else self.started,
            previous_slot=self.previous_slot,
            lease=LEASE,
            checkpoints=job.checkpoints,
            enforced=verdict,
            verdicts={expression: verdict} if expression else {},
        )

    def part_exited(self, part):
        if all(each.exited for each in self.parts) if self.job.wait_for_all else part.rank == 0:
            self.end()
            if not part.checkpointing:
                self.world.after(self.world.random.choice((0.2, 2)), self.leave_queue)

    def end(self):
        self.over_at = self.world.now if self.over_at is None else self.over_at

    def leave_queue(self, evict=True):
        self.end()
        self.in_queue = False
        for part in self.parts if evict else ():
            self.world.after(self.world.random.choice((0, 1, 4)), part.evict)


class AfterRun:
    """What one starter runs after the job. It is over with that starter."""

    parts = ()

    def __init__(self, part):
        self.job, self.execution, self._starter_exited_at = part.execution.job, part.execution, None
        part.starter.on_exit.append(lambda: setattr(self, "_starter_exited_at", part.world.now))

    def __repr__(self):
        return f"the post script of {self.execution}"

    @property
    def suspended_at(self):
        return self.execution.suspended_at

    @property
    def over_at(self):
        """A daemon that has missed the run's start or lost its record cannot tell the script from the job.

        Nor does it try to, once the job has been started again.
        """
        as_the_job = self.job.world.troubles or self.job.current is not self.execution
        return min(filter(None, [as_the_job and self.execution.over_at, self._starter_exited_at]), default=None)


class Part:
    """One slot's share of an execution."""

    def __init__(self, execution, rank, worker, slot):
        self.execution, self.world, self.rank, self.worker, self.slot = execution, execution.world, rank, worker, slot
        self.kernel, self.starter, self.main, self.cgroup = worker.kernel, None, None, None
        self.exited = self.running = self.checkpointing = self.stopped = False
        self.client = None  # of the container engine
        self.squeezed_out = False  # of a partitionable slot
        worker.slots[slot] = self
        self._note_squeezes()

    def _note_squeezes(self):
        """What a job has given back to a partitionable slot is lost once not all of it is free."""
        worker, taken = self.worker, self.worker.slots.values()
        for other in self.world.executions if worker.partitionable else ():
            returned = [it for it in other.parts if it.worker is worker and it.exited and it not in taken]
            for part in returned if len(returned) + len(taken) > len(SLOTS) else ():
                part.squeezed_out = True

    def start(self):
        if self.exited or self.kernel is not self.worker.kernel:
            return
        execution, kernel = self.execution, self.kernel
        self.starter = self.starter or kernel.spawn(0, None, "starter", slot=self.slot)
        if execution.job.in_docker and self.worker.has_cgroups:
            self.client = kernel.spawn(CONDOR, self.starter, "client", part=self)
            self.world.after(self.world.random.choice((0, 2)), self._start_container)
            return
        # As HTCondor does. The cgroup is reused only if something in it cannot be killed.
        if left := kernel.cgroups.get(f"/jobs/{self.slot}"):
            for process in kernel.inside(left):
                kernel.kill(process)
            kernel.remove_cgroup(left)
        self.cgroup = kernel.cgroup_at(f"/jobs/{self.slot}") if self.worker.has_cgroups else None
        main = self.main = kernel.spawn(execution.job.uid, self.starter, "main", owner=execution, cgroup=self.cgroup)
        main.on_exit.append(self._main_exited)
        main.memory_mb = self.world.pick((10, 10, 70))
        hint = "parallel" if execution.job.size > 1 else "restart" if execution.previous_slot else ""

        def announce(daemon, ticket):
            if main.alive and self.starter.alive:
                return events.RunStarting(ticket, daemon.describe(self.starter), main.pid, hint)
            return None

        def go_on(marker):
            main.marker, main.has_ticket, self.running = marker or "", bool(marker), main.alive
            self.world.on_running(self)

        self.worker.ask_daemon(announce, go_on)

    def _start_container(self):
        """The engine runs it, so it has no wrapper, no marker and no starter above it."""
        if self.client.alive and self.kernel is self.worker.kernel:
            self.cgroup = self.kernel.cgroup_at(f"{CONTAINERS}{self.world.number()}")
            self.main = self.kernel.spawn(
                self.execution.job.uid, None, "main", owner=self.execution, cgroup=self.cgroup
            )
            self.main.on_exit += [self._main_exited, lambda: self.kernel.exit(self.client)]
            self.running = True
            self.world.on_running(self)

    def checkpoint(self):
        """The script exits, and the same starter runs it again."""
        self.checkpointing = True
        self.kernel.exit(self.main)
        old, job = self.execution, self.execution.job
        job.current = Execution(job, [(self.worker, self.slot)], old.previous_slot)
        job.current.shadow, job.current.parts[0].starter = old.shadow, self.starter
        self.starter, old.in_queue = None, False
        job.current.parts[0].start()

    def evict(self):
        if self.main:
            self.kernel.exit(self.main)
        if not self.checkpointing:
            self.exited = True
            self._starter_exits()

    def has_lost_its_slot(self):
        """The node has been drained or stopped fast, or another job has started in the slot since."""
        others = [part for it in self.world.executions if it.job is not self.execution.job for part in it.parts]
        firsts = [part.client or part.main for part in others if (part.worker, part.slot) == (self.worker, self.slot)]
        reused = self.main and any(first and first.pid.number > self.main.pid.number for first in firsts)
        reused = self.squeezed_out if self.worker.partitionable else reused
        return self.exited and (self.worker.drained or self.stopped or reused)

    def kill_starter(self):
        """The startd ends the starter's family, but not what was moved into the slot."""
        family = [p for p in self.kernel.processes.values() if self.starter in p.line()]
        family += self.kernel.inside(self.cgroup) if self.client else []  # it removes the container too
        self.cgroup = None
        for process in family:
            self.kernel.exit(process)
        self.execution.leave_queue()

    def _main_exited(self):
        self.exited, self.running = True, False
        self.execution.part_exited(self)
        if self.starter.alive:
            children = [p for p in self.kernel.processes.values() if p.parent is self.main and p.role == "ssh"]
            for process in children + self.kernel.inside(self.cgroup):
                self.kernel.kill(process)
            if self.cgroup:
                self.kernel.remove_cgroup(self.cgroup)
        if self.checkpointing:
            return
        post_script = self.starter.alive and self.world.random.random() < 0.25
        if post_script:
            self.world.after(0.1, self._post_script)
        self.world.after(2 if post_script else 0.05, self._starter_exits)

    def _post_script(self):
        if self.starter.alive and self.kernel is self.worker.kernel:
            script = self.kernel.spawn(self.execution.job.uid, self.starter, "post", owner=AfterRun(self))
            Login(self.world, self.worker, script, self.world.pick(self.world.workers.values()), seconds=1)

    def _starter_exits(self):
        if self.starter:
            for process in [p for p in self.kernel.processes.values() if self.starter in p.line()][::-1]:
                self.kernel.exit(process)
        if self.worker.slots.get(self.slot) is self:
            del self.worker.slots[self.slot]
            self._note_squeezes()
