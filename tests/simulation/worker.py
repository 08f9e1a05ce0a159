"""A made-up worker: its slots, its sshd, its settings and its troubles."""

from dataclasses import replace

from condor_tether.knobs import Settings
from condor_tether.ownership.model import events
from condor_tether.ownership.model.facts import Slot
from condor_tether.ownership.model.policy import Policy
from condor_tether.ownership.model.resources import Gpus, Limits, SlotRules

from .daemon import Daemon
from .kernel import Kernel

SLOTS = ("slot1", "slot2")
SLOT_MB = 100
CLIENT_DEADLINE = 5
SLOT_RULES = SlotRules("jobs", True, True, True, True, ("/tmp",))


class Worker:
    def __init__(self, world, name, has_cgroups):
        self.world, self.name, self.has_cgroups = world, name, has_cgroups
        self.policy = Policy(Settings(mode="enforce", kill_grace=2, fence_timeout=5), slot_rules=SLOT_RULES)
        self.daemon, self.partitionable = None, world.has_partitionable_slots
        self.cut_until = self.blocked_until = self.short_until = self.no_names_until = self.cut_seconds = 0
        self.failure_rate, self.drained, self.stopped = 0, False, False
        self.boot()

    def __repr__(self):
        return self.name

    def boot(self):
        self.kernel, self.files, self.slots = Kernel(self), {}, {}
        self.incarnation = f"boot{self.world.number()}"

    def start_daemon(self):
        if not self.daemon:
            self.daemon = Daemon(self)
            self.daemon.start()

    def stop_daemon(self):
        if daemon := self.daemon:
            self.daemon = None
            daemon.stop()

    def configure(self, off=None, **knobs):
        """The enforcer sees it at once, and the core a little later."""
        settings = replace(self.policy.settings, **knobs)
        self.policy = replace(self.policy, settings=settings, off=self.policy.off if off is None else off)
        self.world.log(self, ("configured", off, knobs))
        if daemon := self.daemon:
            self.world.after(0.05, daemon.when_awake, lambda: daemon.feed(events.Configured(self.policy)))

    def fails(self):
        return self.world.now < self.short_until and self.world.random.random() < self.failure_rate

    def startd_hangs_for(self):
        return max(self.short_until - self.world.now, 0) if self.world.hangs_startds else 0

    def maybe_switch_off(self):
        """In the middle of an act."""
        if "switch" in self.world.faults and not self.policy.off and self.world.random.random() < 0.15:
            self.world.troubled(5)
            self.configure(off=True)
            self.world.after(4, lambda: self.configure(off=False))

    def ask_daemon(self, make, go_on, if_it_fails=None):
        """As the wrapper and the PAM helper do. `go_on` is called once, with the reply or None."""
        waiting, daemon = [True], self.daemon

        def done(reply=None):
            if waiting:
                waiting.clear()
                go_on(reply)

        def give_up_if_hung():
            if waiting and self.world.now < daemon.hung_until:
                done()
            elif waiting:
                self.world.after(CLIENT_DEADLINE, give_up_if_hung)

        if not daemon or self.policy.off:
            done()
        elif self.fails():
            if if_it_fails:
                daemon.when_awake(daemon.feed, if_it_fails)
            done()
        else:
            daemon.call(lambda ticket: make(daemon, ticket), done, done, lambda: bool(waiting))
            self.world.after(CLIENT_DEADLINE, give_up_if_hung)

    def list_slots(self, expression):
        slots = []
        for number, name in enumerate(SLOTS, 1):
            slot = Slot(f"{name}@{self.name}", number, "Busy", False, Limits(SLOT_MB, 1))
            slot = replace(slot, gpus=Gpus((name,), (name,)), claimed=name in self.slots, draining=self.drained)
            if (part := self.slots.get(name)) and part.starter and part.starter.alive:
                job = part.execution.ad(part.rank, expression)
                slot = replace(slot, job=job, shadow=part.execution.shadow, leads=part.rank == 0)
                is_suspended = part.execution.suspended_at and not part.execution.resumed_at
                slot = replace(slot, activity="Suspended") if is_suspended else slot
            slots.append(slot)
        if not self.partitionable:
            return slots
        free = tuple(name for name in SLOTS if name not in self.slots)
        left = Limits(SLOT_MB * len(free), len(free))
        parent = Slot(f"slot0@{self.name}", 1, "Idle", True, left, gpus=Gpus(SLOTS, SLOTS), draining=self.drained)
        return [parent, *(replace(slot, id=1) for slot in slots if slot.claimed)]
