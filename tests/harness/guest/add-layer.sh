#!/bin/bash
# Usage: add-layer.sh ROOT OUTPUT PACKAGE...
# Installs packages into OUTPUT/upper, an overlay on a suite's root file system, which stays as it is.
set -euo pipefail
root=$1 output=$2
shift 2

mkdir -p "$output"/{upper,work,root}
mount -t overlay -o "lowerdir=$root,upperdir=$output/upper,workdir=$output/work" overlay "$output/root"
exec bash "$(dirname "$0")/in-root.sh" "$output/root" bash /mnt/install-packages.sh "$@"
