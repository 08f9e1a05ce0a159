#!/bin/bash
# Usage: bootstrap-root.sh ROOT SUITE MIRROR
# Makes a minimal Debian in ROOT, set up for fast unattended installs.
set -euo pipefail
root=$1 suite=$2 mirror=$3

mkdir -p "$root/etc/dpkg/dpkg.cfg.d"
cat >"$root/etc/dpkg/dpkg.cfg.d/tests" <<'END'
force-unsafe-io
path-exclude=/usr/share/doc/*
path-exclude=/usr/share/info/*
path-exclude=/usr/share/locale/*
path-exclude=/usr/share/man/man*/*
END

echo "## debootstrap"
# An older debootstrap has no script named after a newer suite, and sid's serves them all.
debootstrap --variant=minbase --force-check-gpg --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
    --include=eatmydata "$suite" "$root" "$mirror" /usr/share/debootstrap/scripts/sid

# No package may start its service.
printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
chmod +x "$root/usr/sbin/policy-rc.d"

cat >"$root/etc/apt/apt.conf.d/99tests" <<'END'
APT::Install-Recommends "false";
APT::Get::Assume-Yes "true";
Acquire::Languages "none";
Acquire::Retries "3";
Dpkg::Use-Pty "false";
// A mirror's copy of a testing suite may be past its date. Signatures are still checked.
Acquire::Check-Valid-Until "false";
END
apt-config dump | { grep -i '^Acquire::http::Proxy ' || true; } >>"$root/etc/apt/apt.conf.d/99tests"
