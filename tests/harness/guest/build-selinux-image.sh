#!/bin/bash
# Usage: build-selinux-image.sh IMAGE OUTPUT MODULE
# Copies a VM's image, and adds SELinux to the copy.
set -euo pipefail
image=$1 output=$2 module=$3

cp -a --sparse=always "$image" "$output"
mkdir "$output/root"
mount -o loop,noinit_itable,nobarrier "$output/disk" "$output/root"
install -m 644 "$module" "$output/root/opt/"
unshare --mount bash "$(dirname "$0")/in-root.sh" "$output/root" bash /mnt/add-selinux.sh
umount "$output/root"
rmdir "$output/root"
