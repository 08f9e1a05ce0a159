#!/bin/bash
# Usage: finish-root.sh SUITE MIRROR
# Adds what the suite's own binary packages do not give. Safe to repeat.
set -euo pipefail
suite=$1 mirror=$2
work=$(mktemp -d)
extra=/etc/apt/sources.list.d/extra.list
trap 'rm -rf "$work" "$extra"' EXIT
chmod 777 "$work"
cd "$work"

echo "## compiling the MPI programs"
# Only the headers are needed. Installing these packages would bring in C++ and Fortran compilers.
apt-get download libopenmpi-dev libmpich-dev
dpkg -x libopenmpi-dev_*.deb openmpi
dpkg -x libmpich-dev_*.deb mpich
compile() {
    local header
    header=$(find "$1" -name mpi.h -type f -not -path '*abi*' -print -quit)
    gcc -I"$(dirname "$header")" -o "/usr/local/bin/rank-$1" /mnt/rank.c -Wl,--copy-dt-needed-entries "-l:$2"
}
compile openmpi libmpi.so.40
compile mpich libmpich.so.12

echo "## fetching openmpiscript and Apptainer"
printf '%s\n' "deb $mirror sid main" "deb-src $mirror "{"$suite",trixie}" main" | sort -u >"$extra"
apt-get update

# Debian's binary package leaves out HTCondor's examples. A mirror may lack a testing suite's sources.
if [ ! -e /usr/local/share/openmpiscript ]; then
    apt-get source --download-only --tar-only "condor/$suite" ||
        apt-get source --download-only --tar-only condor/trixie
    tar -xf condor_*.orig.tar.* --wildcards '*/openmpiscript'
    install -m 755 "$(find . -name openmpiscript -type f -print -quit)" /usr/local/share/openmpiscript
fi

# Only sid has Apptainer. Its dependencies come from the suite, and only the tests that use it fail without it.
apt-get download apptainer/sid || true
rm "$extra"
eatmydata apt-get install ./apptainer_*.deb || echo "## warning: Apptainer could not be installed"
apt-get clean

# Debian confines Open MPI 6 to the loopback interface.
sed -i /^btl_tcp_if_include/d /etc/openmpi/openmpi-mca-params.conf
rm -f /usr/lib/python3*/EXTERNALLY-MANAGED /etc/condor/config.d/*
