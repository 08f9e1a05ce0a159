"""Undo what Python did to this process, and become another program."""

import _signal  # type: ignore[import-not-found]
import posix


def read_file(path: "str | bytes") -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def original_environment() -> "dict[bytes, bytes]":
    """The environment that the starter gave us, in its order. Python's own copy has gained LC_CTYPE."""
    try:
        entries = [entry.partition(b"=") for entry in read_file("/proc/self/environ").split(b"\0")]
        return {name: value for name, equals, value in entries if name and equals}
    except OSError:
        return dict(posix.environ)


def become(argv: "list[str]", environment: "dict[bytes, bytes]") -> None:
    """Exec `argv`. Python ignores two signals at start-up; a starter hands down only SIGPIPE ignored."""
    _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)
    posix.execve(argv[0], argv, environment)


def complain(text: str) -> None:
    try:
        posix.write(2, f"condor-tether: {text}\n".encode(errors="backslashreplace"))
    except OSError:
        pass
