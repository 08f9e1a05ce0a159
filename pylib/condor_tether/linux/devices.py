"""The node's NVIDIA GPUs, and the cgroup filter that hides some of them. Only `harm` attaches one."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import platform
import re
import struct
from collections.abc import Iterator

from ..handles import Cgroup
from . import cgroups, libc, processes

ATTACH, DETACH = 8, 9
_LOAD, _QUERY = 5, 16
_DEVICE_PROGRAM, _DEVICE_HOOK = 15, 6
_BPF = {"x86_64": 321, "ppc64le": 361}.get(platform.machine(), 280)
_LOAD_WORD, _SET, _MASK, _SKIP_UNLESS, _EXIT = 0x61, 0xB7, 0x57, 0x55, 0x95
_CHARACTER_DEVICE = 2


def gpus() -> dict[str, int]:
    """Each one's device number, by its UUID. This is where HTCondor looks."""
    try:
        major = os.major(os.stat("/dev/nvidiactl").st_rdev)
    except FileNotFoundError:
        return {}
    found = {}
    for path in glob.glob("/proc/driver/nvidia/gpus/*/information"):
        facts = dict(re.findall(r"^(GPU UUID|Device Minor):\s+(\S+)", os.fsdecode(processes.read(path)), re.MULTILINE))
        if facts.get("Device Minor", "").isdigit():
            found[facts.get("GPU UUID", path)] = os.makedev(major, int(facts["Device Minor"]))
    return found


def all_but(uuids: tuple[str, ...]) -> list[int]:
    """None at all if one of them is not known, as a MIG instance is not: it may need any of the devices."""
    known = gpus()
    return [device for uuid, device in known.items() if uuid not in uuids] if known.keys() >= set(uuids) else []


@contextlib.contextmanager
def filter_against(hidden: list[int]) -> Iterator[int]:
    """The descriptor of a program that denies these devices and allows all others."""
    steps = [(_LOAD_WORD, 2, 1, 0, 0), (_MASK, 2, 0, 0, 0xFFFF), (_LOAD_WORD, 3, 1, 4, 0), (_LOAD_WORD, 4, 1, 8, 0)]
    for device in hidden:
        steps += [(_SKIP_UNLESS, 2, 0, 4, _CHARACTER_DEVICE), (_SKIP_UNLESS, 3, 0, 3, os.major(device))]
        steps += [(_SKIP_UNLESS, 4, 0, 2, os.minor(device)), (_SET, 0, 0, 0, 0), (_EXIT, 0, 0, 0, 0)]
    steps += [(_SET, 0, 0, 0, 1), (_EXIT, 0, 0, 0, 0)]
    packed = b"".join(
        struct.pack("BBhi", op, to | source << 4, offset, value) for op, to, source, offset, value in steps
    )
    code, licence = ctypes.create_string_buffer(packed), ctypes.create_string_buffer(b"")
    request = struct.pack("IIQQ", _DEVICE_PROGRAM, len(steps), ctypes.addressof(code), ctypes.addressof(licence))
    program = _bpf(_LOAD, request)[0]
    try:
        yield program
    finally:
        os.close(program)


def command(number: int, cgroup: Cgroup, program: int = 0) -> None:
    with cgroups.opened(cgroup) as directory:
        _bpf(number, struct.pack("III", directory, program, _DEVICE_HOOK))


def has_filter(cgroup: Cgroup) -> bool:
    """Of its own, and not one from above."""
    with cgroups.opened(cgroup) as directory:
        return bool(struct.unpack_from("I", _bpf(_QUERY, struct.pack("II", directory, _DEVICE_HOOK))[1], 24)[0])


def _bpf(number: int, request: bytes) -> tuple[int, bytes]:
    """The result, and the request as the kernel has filled it in."""
    buffer = ctypes.create_string_buffer(request, 128)
    return libc.call("syscall", _BPF, number, ctypes.addressof(buffer), len(buffer)), buffer.raw
