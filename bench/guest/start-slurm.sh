#!/bin/bash
# Usage: start-slurm.sh slurmctld|slurmd
set -euo pipefail
install -d -o munge -g munge /run/munge
setpriv --reuid munge --regid munge --init-groups munged
# The layout that systemd would make. Slurm finds the top of the tree from pid 1, and needs a cgroup to itself.
cd /sys/fs/cgroup
mkdir -p init.scope "system.slice/$1.service"
echo 1 >init.scope/cgroup.procs
echo $$ >"system.slice/$1.service/cgroup.procs"
cd /
LD_PRELOAD=${0%/*}/only-v2.so "$1"
