#!/bin/bash
# Usage: in-root.sh ROOT COMMAND...
# Runs a build step inside ROOT, with this directory at /mnt. The caller provides mount and pid namespaces.
set -euo pipefail
root=$1
shift

cp -L --remove-destination /etc/resolv.conf /etc/hosts "$root/etc/"
mount -t proc proc "$root/proc"
mount --bind -o ro "$(dirname "$0")" "$root/mnt"
exec chroot "$root" env -i PATH=/usr/sbin:/usr/bin HOME=/root LC_ALL=C.UTF-8 DEBIAN_FRONTEND=noninteractive \
    ${http_proxy:+"http_proxy=$http_proxy"} "$@"
