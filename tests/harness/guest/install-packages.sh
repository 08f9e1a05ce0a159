#!/bin/bash
# Usage: install-packages.sh PACKAGE...
set -euo pipefail

echo "## downloading packages"
apt-get update
apt-get install --download-only "$@"
echo "## installing packages"
eatmydata apt-get install "$@"
apt-get clean
