#!/bin/bash
# Usage: boot-host.sh NAME LOWER DISK HOME CGROUPS
# Pid 1 of a pool host, already in its namespaces. It waits for one line on standard input before it starts any
# service, and takes the host down when standard input closes.
set -euo pipefail
name=$1 lower=$2 disk=$3 home=$4 cgroups=$5
[ $$ = 1 ]

mount -t overlay -o "lowerdir=$lower,upperdir=$disk/upper,workdir=$disk/work" overlay "$disk/root"
cd "$disk/root"
mount --bind "$home" home
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys

mount -t tmpfs -o mode=755 tmpfs run
mkdir run/{condor,harness,old,sshd}
mkdir -m 1777 run/lock

mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/{full,null,random,tty,urandom,zero} dev/
mknod -m 666 dev/fuse c 10 229
mkdir dev/{pts,shm}
mount -t devpts -o newinstance,ptmxmode=666,gid=5,mode=620 devpts dev/pts
mount -t tmpfs tmpfs dev/shm
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

# The cgroup namespace makes this the host's own subtree.
mount -t cgroup2 cgroup2 sys/fs/cgroup
mkdir sys/fs/cgroup/init
echo $$ >sys/fs/cgroup/init/cgroup.procs
case $cgroups in
    readonly) mount -o remount,bind,ro sys/fs/cgroup ;;
    absent) umount sys/fs/cgroup ;;
esac

echo "$name" >/proc/sys/kernel/hostname
pivot_root . run/old
hash -r
umount --lazy /run/old
rmdir /run/old
install -d -o condor -g condor /run/condor /run/lock/condor
# Commands enter through this path. It exists on no other machine, so they cannot run in the wrong place.
mkdir "/run/harness/$name"
ln -s /usr/bin/env "/run/harness/$name/env"

exec tini -- sh -ec '
    echo mounted
    read -r _
    /usr/sbin/sshd -E /var/log/sshd.log </dev/null
    atd </dev/null
    echo booted
    exec cat'
