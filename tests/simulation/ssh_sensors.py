"""The made-up sensors that look at ssh. tests/sensor_contract.py holds them and the real ones to the same facts."""

from dataclasses import replace

from condor_tether.daemon.sensors.logins import SPEAKS_WITHIN
from condor_tether.ownership.model import events
from condor_tether.ownership.model.facts import About, Joinable, NoWorker, Party, Program, Socket, Unknown

FAILED = Unknown("it failed")
LATER = object()
PROGRAMS = {"ssh": Program.SSH, "forwarder": Program.SSHD}


class SshSensors:
    def AskSource(self, asked, waited=0):
        login = self.world.connections.get(asked.connection)
        if self.world.now < self.worker.no_names_until or not login:
            return FAILED
        if login.strangers_answer:
            return login.strangers_answer()
        if not login.source or login.by_head:
            return NoWorker("head")
        if login.lie:
            return login.lie
        if asked.root and not login.has_spoken and waited < SPEAKS_WITHIN:
            return self._poll(asked, lambda: self.AskSource(asked, waited + 0.05))

        def replied(finding):
            if login.source is not self.worker:
                origin = finding.origin and replace(finding.origin, run="")
                finding = replace(finding, origin=origin, source=login.source.name)
            self.answer(asked, finding if finding.certain else FAILED)

        question = replace(asked.question, past_login=login.has_spoken) if asked.root else asked.question
        return self._call(
            asked, login.source, lambda it: events.WhoseConnection(it, asked.connection, question), replied
        )

    def AskMarker(self, asked):
        def replied(finding):
            self.answer(asked, replace(finding, source=source.name) if finding.certain else FAILED)

        source = self.world.workers[asked.marker.partition("@")[2]]
        return self._call(asked, source, lambda it: events.WhoseMarker(it, asked.marker), replied)

    def FindSocket(self, asked):
        login = self.world.connections.get(asked.connection)
        return login and Socket(login.uid, login.socket, sent=login.sent)

    def FindOpener(self, asked):
        if not (login := next((it for it in self.world.connections.values() if it.socket == asked.socket.inode), None)):
            return None
        party = self._party(login.client, asked)
        return replace(
            party, has_other_connections=party.program is Program.SSH and login.client.transport is not login
        )

    def _party(self, process, asked):
        holder, line = self.holder_of(process, asked.holdings), list(process.line())
        party = Party(PROGRAMS.get(process.role, Program.OTHER), holder, forwards_ports=process.forwards_ports)
        root = next((above for above in line if above.role == "sshd"), None)
        if asked.question.about is not About.OPENER or not (holder or root):
            party = replace(party, marker=process.marker)
        if holder not in asked.current:
            starter = next((above for above in line if above.role == "starter"), None)
            party = replace(party, seen=self._sighting(process), starter=starter and self.describe(starter))
        if root and (asked.question.relayed or party.program is not Program.SSH):
            party = replace(party, inbound=root.login.connection)
        if holder and (since := self._joinable(asked.holdings[holder]).get(process.pid)):
            elsewhere = self._is_elsewhere(process.uid, asked.holdings.values())
            party = replace(party, server_since=since, user_is_elsewhere=elsewhere)
        if process.serves:
            party = replace(party, serves=self._party(process.serves, asked))
        if process.control:
            party = replace(party, is_master=True, is_reachable=process.control == "shared")
        if process.control and not (party.is_reachable and asked.question.about is About.OPENER):
            clients = [self._party(client, asked) for client in process.clients]
            party = replace(party, has_command=process.has_command, clients=clients)
        return party

    def FindConnected(self, asked):
        if (login := self.world.connections.get(asked.connection)) and login.read < asked.sent:
            return self._poll(asked, lambda: self.FindConnected(asked))
        sessions = [self.kernel.processes.get(pid.number) for pid in asked.sessions] if login else []
        return [it.pid for it in sessions if it and it.role == "command" and not it.has_lost_its_client]

    def FindLoose(self, asked):
        held = self._members(asked.all_held)
        return {it.pid: it.born for it in self.kernel.users(self.kernel.trace(asked.login)) if it not in held}

    def FindJoinable(self, asked):
        found = self._joinable(asked.holding)
        return Joinable(found, bool(found) and self._is_elsewhere(asked.uid, asked.all_held))

    def _joinable(self, holding):
        members, found = self.kernel.members(self.kernel.trace(holding)), {}
        for server in reversed([process for process in members if process.role == "server"]):
            for process in members:
                line = list(process.line())
                is_older = any(it.role == "sshd" or (it in members and it.born < server.born) for it in line)
                if server in line or (process.session == server.session and not is_older):
                    found[process.pid] = server.born
        return found

    def _is_elsewhere(self, uid, all_held):
        held = self._members(all_held)
        outside = (it for it in self.kernel.processes.values() if it.uid == uid and it not in held)
        return any(all(above.role != "starter" for above in process.line()) for process in outside)

    def _members(self, holdings):
        return {process for it in holdings for process in self.kernel.members(self.kernel.trace(it))}

    def holder_of(self, process, holdings):
        return next((name for name, it in holdings.items() if process in self._members([it])), "")

    def _poll(self, asked, look):
        def again():
            if (result := look()) is not LATER:
                self.answer(asked, result)

        self.world.after(0.05, self.when_awake, again)
        return LATER
