"""USER_JOB_WRAPPER: register the run, then become the job."""

import sys

from .channel import ask
from .process import become, complain, original_environment, read_file
from .site import site_program

MARKER = b"CONDOR_TETHER_RUN"
_ENOENT = 2


def _hint(environment: "dict[bytes, bytes]") -> str:
    """Whether other nodes are involved. It decides only if the daemon asks the startd before it lets us go."""
    try:
        ad = b"\n" + read_file(environment[b"_CONDOR_JOB_AD"])
    except (KeyError, OSError):
        return ""
    return "parallel" if b"\nAllRemoteHosts = " in ad else "restart" if b"\nLastRemoteHost = " in ad else ""


def _chirp_port(environment: "dict[bytes, bytes]") -> str:
    """Read here, so that root never opens a path that the job chose."""
    try:
        return read_file(environment[b"_CONDOR_CHIRP_CONFIG"])[:200].decode(errors="replace")
    except (KeyError, OSError):
        return ""


def main() -> int:
    if len(sys.argv) < 2:
        complain("usage: wrapper PROGRAM [ARGUMENT...]; HTCondor runs this as USER_JOB_WRAPPER")
        return 2
    environment = original_environment()
    reply = ask("start", hint=_hint(environment), chirp=_chirp_port(environment))
    # A job submitted with getenv from inside another job must not carry that job's marker.
    environment.pop(MARKER, None)
    if reply and reply.get("run"):
        environment[MARKER] = reply["run"].encode()
    site_wrapper = site_program("wrapper", reply)
    argv = [site_wrapper, *sys.argv[1:]] if site_wrapper else sys.argv[1:]
    try:
        become(argv, environment)
    except OSError as error:
        complain(f"cannot execute {argv[0]!r}: {error.strerror}")
        if site_wrapper:
            _requeue(environment, f"cannot execute the site's wrapper {site_wrapper}: {error.strerror}")
        return 127 if error.errno == _ENOENT else 126
    return 0


def _requeue(environment: "dict[bytes, bytes]", reason: str) -> None:
    """A broken site wrapper is the node's fault, not the job's: as on stock, the job goes back to idle."""
    try:
        with open(environment[b"_CONDOR_WRAPPER_ERROR_FILE"], "w", errors="backslashreplace") as file:
            file.write(reason)
    except (KeyError, OSError):
        pass
