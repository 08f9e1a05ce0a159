#!/bin/bash
# Usage: add-layer.sh ROOT OUTPUT SCRIPT [ARGUMENT...]
# Runs a script of this folder in an overlay on a suite's root file system. What it changes lands in OUTPUT/upper.
set -euo pipefail
root=$1 output=$2 script=$3
shift 3

mkdir -p "$output"/{upper,work,root}
mount -t overlay -o "lowerdir=$root,upperdir=$output/upper,workdir=$output/work" overlay "$output/root"
exec bash "$(dirname "$0")/in-root.sh" "$output/root" bash "/mnt/$script" "$@"
