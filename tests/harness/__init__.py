"""Real HTCondor pools for the tests and the demo. Needs root, and only the standard library."""

from .host import USERS, CommandFailed, CommandTimedOut, Host, HostDown
from .image import build_images
from .job import Job
from .pool import Pool
from .procfs import Process
from .rootfs import SUITES, build_all
from .vm import VirtualMachine
from .waiting import SceneNotReached, in_parallel, wait_for
from .wheels import released_wheel, wheel

__all__ = [
    "SUITES",
    "USERS",
    "CommandFailed",
    "CommandTimedOut",
    "Host",
    "HostDown",
    "Job",
    "Pool",
    "Process",
    "SceneNotReached",
    "VirtualMachine",
    "build_all",
    "build_images",
    "in_parallel",
    "released_wheel",
    "wait_for",
    "wheel",
]
