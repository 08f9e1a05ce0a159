"""Made-up OpenSSH: connections with their masters, proxies and forwards, and the sessions on them."""

from condor_tether.ownership.model import events
from condor_tether.ownership.model.facts import NewLogin

LOST_PACKET = (0.2, 0.2, 1.5)  # how long it takes to be sent again


class Login:
    """From a process on a worker, or with no source from the submit host. `seconds` is how long its command runs.

    `route` is "direct", "proxy", "head" for a way on which its source cannot be seen, or a worker to jump through.
    `through` is a tunnel that it uses in the place of that. `control` is "private" or "shared" for a master.
    """

    strangers_answer = None  # if it comes from a host that is no worker and runs something on the peer port

    def __init__(
        self,
        world,
        source,
        parent,
        target,
        seconds,
        uid=None,
        plain=False,
        lie=None,
        control="",
        route="direct",
        through=None,
        tunnel="",
        serves=None,
    ):
        self.world, self.home, self.target, self.seconds, self.plain = world, source, target, seconds, plain
        self.kernel, self.uid, self.lie, self.opened_at = target.kernel, uid or parent.uid, lie, world.now
        self.owner, self.parent, self.command, self.closed_at = parent and parent.owner, parent, None, None
        self.as_another_user = bool(parent) and parent.uid != self.uid
        self.owner = None if self.as_another_user else self.owner
        self.control, self.through, self.tunnel, self.by_head = control, through, tunnel, route == "head"
        self.adopted = self.is_let_in = self.has_spoken = self.has_lost_a_packet = False
        self.has_several_ways_in = False  # behind a jump host, a client in a login may be passing on another's session
        self.root = self.connection = self.source = self.client = self.hop = None
        self.sent = self.read = self.busy_until = 0
        self.loss_rate = 0.3 * world.loses_packets
        self.ssh = source and parent and source.kernel.spawn(parent.uid, parent, "ssh", transport=self, serves=serves)
        self._ends = [(source.kernel, self.ssh)] if self.ssh else []
        self.has_session = not (tunnel or serves)
        if self.ssh:
            self.ssh.forwards_ports = tunnel == "local"
            self.ssh.has_command = control != "shared" or world.random.random() < 0.3
        if through and through.tunnel == "remote":
            self._connect(through.home, through.ssh)
        elif through:
            self._forward(through)
        elif route == "proxy":
            self._connect(source, self._own(source, self.ssh, "proxy", serves=self.ssh))
        elif isinstance(route, str):
            self._connect(source, self.ssh)
        else:
            self.hop = Login(world, source, self.ssh, route, 0, plain=True, serves=self.ssh)
            self.ssh.on_exit.append(self.hop.close)
            self.hop.when_let_in = lambda: self._forward(self.hop)
            if self.hop.is_let_in:
                self.hop.when_let_in()

    def when_let_in(self):
        pass

    def _own(self, worker, parent, role, **traits):
        self._ends.append((worker.kernel, process := worker.kernel.spawn(self.uid, parent, role, **traits)))
        return process

    def _forward(self, carrier):
        if carrier.root.alive and self.kernel is self.target.kernel:
            self._connect(carrier.target, self._own(carrier.target, carrier.root, "forwarder", owner=carrier.owner))
            carrier.root.on_exit.append(self.close)

    def _connect(self, source, client):
        world = self.world
        self.source, self.client, self.socket = source, client, world.number()
        self.connection = f"{source.name if source and not self.by_head else 'head'} {self.socket} {self.target} 22"
        # What others can use is nobody's, so the oracle objects if it is put into an annex.
        owner = None if self.control == "shared" else self.owner
        self.root = self.kernel.spawn(0, None, "sshd", session=world.number(), login=self, owner=owner)
        for end in filter(None, (self.ssh, client, self.root)):
            end.on_exit.append(self.close)
        world.connections[self.connection] = self
        world.logins.append(self)
        world.after(self.lag(), self._speak)
        self.target.ask_daemon(self._announce, self._let_in, events.LoginMissed())

    def lag(self):
        if self.world.random.random() < self.loss_rate:
            self.has_lost_a_packet = True
            return self.world.pick(LOST_PACKET)
        return 0.001

    def _announce(self, daemon, ticket):
        if self.root.alive:
            return events.LoginOpened(ticket, daemon.login_of(self))
        return daemon.feed(events.LoginMissed())

    def _speak(self):
        """The client has heard that it is let in. Only now does it open its control socket."""
        self.has_spoken = True
        if self.ssh:
            self.ssh.control = self.control
        self._begin()

    def _let_in(self, admission):
        if self.root.alive:
            if admission:
                self.root.marker, self.root.folders = admission.marker, [*admission.folders.values()]
            self.is_let_in = True
            self.when_let_in()
            self._begin()

    def _begin(self):
        if not (self.is_let_in and self.has_spoken and self.root.alive and self.has_session):
            return
        if self.ssh and not self.ssh.has_command:
            self.command = self.share(self.parent).process
        else:
            self.command = Session(self, self.ssh or self.parent, self.seconds, self.plain).process
            self.command.on_exit += [] if self.control else [self.close]

    def share(self, parent, seconds=0.05, cut_off_after=None):
        """Another process on the master's node runs a command over it."""
        kernel = self._ends[0][0]  # the master's, which is gone after a reboot
        client = kernel.spawn(parent.uid, parent, "ssh")
        self.ssh.clients.append(client)
        self.has_several_ways_in |= bool(self.hop and (client.login or self.ssh.login))
        session = Session(self, client, seconds, delay=0.01 if cut_off_after else 0)
        client.on_exit.append(lambda: self._tell_of_exit(client, session))
        for end in (session.process, self.root):
            end.on_exit.append(lambda: kernel.exit(client))
        if cut_off_after:
            session.is_provable = False
            self.world.after(
                cut_off_after, self.close if self.world.random.random() < 0.25 else lambda: kernel.exit(client)
            )
        return session

    def _tell_of_exit(self, client, session):
        def arrive(*carriers):
            if not carriers:
                session.process.has_lost_its_client = True
                return
            carriers[0].sent += 1

            def read():
                carriers[0].read += 1
                arrive(*carriers[1:])

            # TCP keeps the order.
            carriers[0].busy_until = max(carriers[0].busy_until, self.world.now + carriers[0].lag())
            self.world.at(carriers[0].busy_until, read)

        self.ssh.clients.remove(client)
        arrive(*filter(None, (self.hop, self)))

    def close(self):
        if self.closed_at is None:
            self.closed_at = self.world.now
            self.world.connections.pop(self.connection, None)
            for kernel, process in [(self.kernel, self.root), *self._ends]:
                if process:
                    kernel.exit(process)


class Session:
    """One command, which may leave a rank behind. `client` is None for a person on the submit host."""

    def __init__(self, login, client, seconds, plain=False, delay=0):
        self.login, self.world, self.seconds, self.plain = login, login.world, seconds, plain
        self.marker = client.marker if client and not plain and not client.sends_nothing else ""
        # A master passes on only what its own config names.
        self.has_ticket = bool(self.marker and client.has_ticket and login.ssh.has_ticket)
        is_visible = not (login.by_head or login.through)
        self.is_from_a_slot = bool(client and client.parent and client.parent.role == "main")
        self.is_provable = bool(self.marker and self.is_from_a_slot and (is_visible or self.has_ticket))
        self.client, self.client_outlasted_it = client, False
        self.opened_at, self.begun_at = self.world.now, None
        owner = client.owner if client and not login.as_another_user else None
        self.process = login.kernel.spawn(login.uid, login.root, "command", owner=owner)
        self.process.ssh_session, self.process.marker = self, login.root.marker or self.marker
        if delay:
            self.world.after(delay, self._run_sshrc)
        else:
            self._run_sshrc()

    def _run_sshrc(self):
        login, process = self.login, self.process

        def announce(daemon, ticket):
            if not process.alive:
                return None
            holder = daemon.holder_of(process, {it.id: it.holding for it in daemon.core.node.holders()})
            carrier = daemon.login_of(login) if login.root.alive else None
            seen = NewLogin(process.pid, login.uid, login.connection)
            return events.SessionOpened(ticket, seen, carrier, holder, process.marker, self.marker * self.has_ticket)

        if self.world.has_sessions:
            login.target.ask_daemon(announce, lambda _: self._work())
        else:
            self.world.after(0, self._work)

    def _work(self):
        kernel, chance = self.login.kernel, self.world.random.random
        if not self.process.alive:
            return
        self.begun_at, self.client_outlasted_it = self.world.now, bool(self.client and self.client.alive)
        if self.seconds:
            self.world.after(self.seconds, kernel.exit, self.process)
        if not self.plain and chance() < 0.8:
            rank = kernel.spawn(self.login.uid, self.process, "rank", stubborn=chance() < 0.3)
            rank.memory_mb = self.world.pick((10, 10, 60))
            rank.parent, rank.stuck_until = None, self.world.now + 30 * (chance() < 0.05)
            if chance() < 0.4:
                kernel.make_ipc(rank)
        self.world.on_logged_in(self)
