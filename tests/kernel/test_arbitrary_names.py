"""Any name that the kernel accepts from a user comes back from our readers as it was, and changes nothing else."""

import os

from arbitrary import file_names
from condor_tether.linux import cgroups, libc, mounts


def test_names_of_mounts(tmp_path):
    before, tree = mounts.of(os.getpid()), cgroups.Tree.find("/run/unused")
    for name in file_names(200, b" cgroup2 ", b"1 2 0:3 "):
        point = bytes(tmp_path) + b"/" + name
        os.mkdir(point)
        libc.call("mount", name, point, b"tmpfs", 0, None)
        os.mkdir(point + b"/" + name)
        libc.call("mount", point + b"/" + name, point, None, 4096, None)  # MS_BIND
        device = "{}:{}".format(*(part(os.stat(point).st_dev) for part in (os.major, os.minor)))
        new = [mounts.Mount(device, root, os.fsdecode(point), "tmpfs") for root in ("/", "/" + os.fsdecode(name))]
        assert sorted(mounts.of(os.getpid())) == sorted(before + new)
        assert cgroups.Tree.find("/run/unused") == tree
        for _ in new:
            libc.call("umount", point)
        os.rmdir(point)
