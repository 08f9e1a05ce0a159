"""All that a submit host needs: its shadows must take HTCondor's own usage attributes from the workers."""

from __future__ import annotations

from ..condor import config
from ..errors import TetherError
from . import condor_config, placement, running
from .edits import Edit, applied, content_of

FILE_NAME = "99-tether-accounting.conf"
KNOB = "CHIRP_DELAYED_UPDATE_PREFIX"
CONTENT = f"""\
# Written by `condor-tether setup`. It lets a job's starter put the usage on all of the job's nodes into its ad.
{KNOB} = $({KNOB}), CumulativeRemoteUserCpu, CumulativeRemoteSysCpu
# An older shadow takes these two from the starter anyway. Naming them there would spoil a parallel job's sums.
if version >= 25.3.0
    {KNOB} = $({KNOB}), RemoteUserCpu, RemoteSysCpu
endif
""".encode()


def is_wanted() -> bool:
    return config.is_true("TETHER_STOCK_USAGE", default=True)


def is_wired() -> bool:
    return "CumulativeRemoteUserCpu" in condor_config.words(KNOB, "SHADOW")


def plan() -> list[Edit]:
    """A site that ships such lines itself needs no edit."""
    ours = [file for file in condor_config.files() if file.name == FILE_NAME]
    if not is_wanted():
        return [Edit(file, content_of(file), None) for file in ours]
    if is_wired():
        return []
    if not (file := placement.new_file(FILE_NAME)):
        raise TetherError(f"HTCondor would not read a {FILE_NAME}. Add the lines in accounting.md to a file yourself.")
    return [Edit(file, content_of(file), CONTENT)]


def carry_out(edits: list[Edit]) -> None:
    with applied(edits):
        if is_wanted() and not is_wired():
            raise TetherError(f"{condor_config.line_of(KNOB, 'SHADOW')} overrides ours. Have it build on $({KNOB}).")
    if edits:
        running.reconfigure()
