#!/bin/bash
# Usage: build-image.sh ROOT OUTPUT own|old
# Makes OUTPUT/disk and OUTPUT/vmlinuz from a suite's root file system, which stays as it is.
set -euo pipefail
root=$1 output=$2 age=$3

mkdir -p "$output"/{upper,work,root}
mount -t overlay -o "lowerdir=$root,upperdir=$output/upper,workdir=$output/work" overlay "$output/root"
unshare --mount bash "$(dirname "$0")/in-root.sh" "$output/root" bash /mnt/make-bootable.sh "$age"

echo "## writing the VM's disk"
install -D -m 644 -t "$output/root/opt/harness" "$(dirname "$0")"/../{agent,execute,procfs}.py
mv "$output/root/vmlinuz" "$output/"
# Sparse. HTCondor 25 matches no job to a slot with less than a gigabyte of disk.
mke2fs -q -t ext4 -O ^has_journal,^metadata_csum -N 100000 -d "$output/root" "$output/disk" 32G
umount "$output/root"
rm -rf "$output"/{upper,work,root}
