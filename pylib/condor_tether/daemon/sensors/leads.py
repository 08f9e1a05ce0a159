"""The questions that this node puts to other workers by name, above all to the leads of its attempts."""

from __future__ import annotations

import asyncio
import contextlib
import time
from dataclasses import replace

from ...ownership.model.actions import AskMarker, AwaitCleanAt, AwaitRunsOn, KeepWatch, SignOff
from ...ownership.model.events import LeadSaid, WhoseMarker
from ...ownership.model.facts import AttemptState, Finding, Unknown
from ...ownership.model.records import Attempt, Report
from ...peers.links import Link, Links
from ...peers.messages import AwaitClean, AwaitExit, Confirm, Disowned, Done, Ping, Watch, WhichJob
from ...peers.wire import Wire
from ...tasks import Patience, within
from ..driver import Driver
from .logins import PATIENCE, ask_over
from .schedds import Schedds
from .workers import Workers

SIGN_OFF_PAUSES = (1, 2, 4)


class LeadWatch:
    def __init__(self, driver: Driver, workers: Workers, links: Links, schedds: Schedds) -> None:
        self._driver, self._workers, self._links, self._schedds = driver, workers, links, schedds
        self._sent: dict[str, Report] = {}
        self.idleness: dict[str, Report] = {}
        self._restarts = Patience(PATIENCE, lambda error: isinstance(error, OSError))
        links.on_state = self._heard

    async def keep_watch(self, asked: KeepWatch) -> None:
        self._schedds.prepare(asked.attempt.job.schedd)
        link = await self.link_to(asked.attempt.lead, asked.attempt.lead_address)
        self._send(link, asked.attempt)
        if await link.closing.until(lambda: link.wire.closed, asked.seconds):
            raise ConnectionError("the connection was lost")

    def report(self, attempt: Attempt) -> None:
        """Send the figures at once if they have changed: CPU time, if it has grown by a thousandth."""
        link, sent, now = self._links.named(attempt.lead), self._sent.get(attempt.id), self._report(attempt)
        if link and sent:
            cpu = {name: getattr(sent.usage, name) for name in ("cpu_seconds", "system_seconds", "ssh_seconds")}
            but_for_cpu = replace(now, usage=replace(now.usage, **cpu))
            if but_for_cpu != sent or now.usage.cpu_seconds > sent.usage.cpu_seconds * 1.001:
                self._send(link, attempt)

    async def sign_off(self, asked: SignOff) -> None:
        """Tell the lead the final figures, and that this node is clean. It stops waiting for that soon."""
        for pause in SIGN_OFF_PAUSES:
            began = time.monotonic()
            try:
                self._send(link := await self.link_to(asked.attempt.lead, asked.attempt.lead_address), asked.attempt)
                await link.request(Ping)
                break
            except OSError:
                await asyncio.sleep(began + pause - time.monotonic())

    async def await_runs(self, asked: AwaitRunsOn) -> None:
        link = await self.link_to(asked.host)
        if not isinstance(await link.request(lambda number: AwaitExit(number, asked.attempt)), Done):
            raise ConnectionError(f"{asked.host} has not seen all of the attempt's runs")

    async def await_clean(self, asked: AwaitCleanAt) -> None:
        link, job = await self.link_to(asked.host), asked.job
        await within(asked.seconds, link.request(lambda number: AwaitClean(number, job.key, job.started)))

    async def ask_marker(self, asked: AskMarker) -> Finding | Unknown:
        async def ask_worker() -> Finding:
            return await ask_over(await self.link_to(node), lambda number: WhichJob(number, asked.marker))

        if (node := asked.marker.partition("@")[2]) == self._driver.node.name:
            finding: Finding = await self._driver.call(lambda ticket: WhoseMarker(ticket, asked.marker))
        else:
            finding = await self._restarts.wait_out(node, ask_worker)
        return finding if finding.certain else Unknown(finding.evidence)

    def failed_lately(self, node: str) -> bool:
        return self._restarts.has_run_out(node) and not self._links.named(node)

    async def confirm(self, wire: Wire) -> None:
        """Call back the worker that it comes from. A container there can send from any port, but not listen on one."""
        if wire.peer.node == self._driver.node.name:  # a node never watches itself
            return
        with contextlib.suppress(OSError):
            link = await self.link_to(wire.peer.node, wire.address)
            if isinstance(await link.request(lambda number: Confirm(number, wire.peer.nonce)), Disowned):
                wire.close()
            else:
                wire.confirmed = True

    async def link_to(self, name: str, hint: str = "", any_name: bool = False) -> Link:
        """Raises OSError. With `any_name`, it need not be what that worker calls itself."""
        if link := self._links.named(name):
            return link
        trouble = "it is not among TETHER_PEERS, or the collector knows no such worker"
        async for address in self._workers.ways_to(name, hint):
            try:
                if (link := await self._links.to(address)).wire.peer.node == name or any_name:
                    return link
                raise ConnectionError(f"it is {link.wire.peer.node}")
            except OSError as error:
                trouble = f"{address}: {error.strerror or error}"
        raise ConnectionError(trouble)

    def forget(self, attempt: Attempt) -> None:
        self._sent.pop(attempt.id, None)
        self.idleness.pop(attempt.id, None)

    def _report(self, attempt: Attempt) -> Report:
        usage = self._driver.node.usage_here(attempt)
        return replace(self.idleness.get(attempt.id, Report()), usage=usage, clean=attempt.settled)

    def _send(self, link: Link, attempt: Attempt) -> None:
        link.send(Watch(attempt.id, report := self._report(attempt)))
        if attempt.id in self._driver.node.attempts:
            self._sent[attempt.id] = report

    def _heard(self, link: Link, state: AttemptState) -> None:
        if self._links.named(link.wire.peer.node) is link:
            self._driver.feed(LeadSaid(link.wire.peer.node, link.wire.peer.incarnation, state))
