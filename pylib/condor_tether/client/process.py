"""Undo what `env` and Python did to this process, and become another program."""

import _signal  # type: ignore[import-not-found]
import posix

# The first line of a hook moves each of these aside, so that the job's libraries cannot stop Python from starting.
SET_ASIDE = {b"_TL": b"LD_LIBRARY_PATH", b"_TP": b"LD_PRELOAD"}


def read_file(path: "str | bytes") -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def original_environment() -> "dict[bytes, bytes]":
    """The environment that the starter gave us, in its order. Python's own copy has gained LC_CTYPE."""
    try:
        entries = [entry.partition(b"=") for entry in read_file("/proc/self/environ").split(b"\0")]
        given = {name: value for name, equals, value in entries if name and equals}
    except OSError:
        given = dict(posix.environ)
    # `env` changes a variable in place but appends a new one. So one that follows its stand-in was never set.
    order = list(given)
    for stand_in, name in SET_ASIDE.items():
        if stand_in in given and name in given:
            value = given.pop(stand_in)
            if order.index(name) < order.index(stand_in):
                given[name] = value
            else:
                del given[name]
    return given


def _started_by_htcondor() -> bool:
    try:
        return read_file(f"/proc/{posix.getppid()}/comm").startswith(b"condor_")
    except OSError:
        return True  # the starter is outside our pid namespace, or hidden


def become(argv: "list[str]", environment: "dict[bytes, bytes]") -> None:
    """Exec `argv`. Python ignores two signals at start-up; a starter hands down only SIGPIPE ignored."""
    _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)
    if not _started_by_htcondor():
        _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    posix.execve(argv[0], argv, environment)


def complain(text: str) -> None:
    try:
        posix.write(2, f"condor-tether: {text}\n".encode(errors="backslashreplace"))
    except OSError:
        pass
