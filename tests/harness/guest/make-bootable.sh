#!/bin/bash
# Usage: make-bootable.sh own|old
# Adds systemd, logind and a kernel to a root file system. Emulation is slow, so whatever can be done here is.
# They are the suite's own, or as old as EL9's: Debian 12's systemd 252 and Debian 11's Linux 5.10.
set -euo pipefail
age=$1

use_only() {
    local keys=/usr/share/keyrings/debian-archive-keyring.gpg,/usr/share/keyrings/debian-archive-removed-keys.gpg
    sed -i -E "s|^deb .*(http[^ ]+) .*|deb [signed-by=$keys] \1 $1 main|" /etc/apt/sources.list
    apt-get update
}

echo "## adding systemd and a kernel"
apt-get update
eatmydata apt-get install systemd systemd-sysv libpam-systemd dbus dbus-user-session kmod
work=$(mktemp -d)
chmod 777 "$work"
cd "$work"

if [ "$age" = old ]; then
    # The libraries are those that only the old systemd needs.
    eatmydata apt-get install docker.io docker-cli libcryptsetup12 libfdisk1 libgcrypt20 libip4tc2
    use_only bookworm
    apt-get download {systemd,systemd-sysv,libsystemd-shared,libpam-systemd}/bookworm
    # The suite's programs need its own libsystemd0, which systemd itself does not use.
    eatmydata dpkg --install --force-depends --force-confnew ./*.deb
    rm ./*.deb
    use_only bullseye
fi

# The kernel has the disk's driver built in, so it needs neither an initramfs nor udev.
apt-get download "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')"
# In forky that package only names the ones that hold the files.
dpkg-deb -f linux-image-*.deb Depends | grep -oE 'linux-(base|binary|modules)-[0-9][^ ,]+' | xargs -r apt-get download || true
for package in *.deb; do dpkg -x "$package" kernel; done
mv "$(find kernel -name 'vmlinuz*' -type f -print -quit)" /vmlinuz
cp -a "$(find kernel -path '*/lib/modules' -print -quit)" /usr/lib/
depmod "$(basename /usr/lib/modules/*)"
cd /
rm -rf "$work" /var/lib/apt/lists/*
apt-get clean

cat >/etc/systemd/system/harness-agent.service <<'END'
[Unit]
Description=Runs the test harness's commands

[Service]
ExecStartPre=modprobe -a virtio_pci virtio_console dummy
ExecStart=python3 -m harness.agent
WorkingDirectory=/opt
Restart=no
# A test's commands are its children, and it must outlive one that runs out of memory.
OOMPolicy=continue
StandardError=tty

[Install]
WantedBy=multi-user.target
END

rm -rf /etc/systemd/system/{multi-user,timers,getty}.target.wants
systemctl enable harness-agent ssh
systemctl mask getty.target timers.target ldconfig.service systemd-{journal-catalog-update,sysusers,firstboot}.service
systemctl mask {dev-hugepages,sys-kernel-{config,debug,tracing}}.mount modprobe@.service systemd-binfmt.service
rm -f /usr/lib/systemd/system-generators/* /etc/update-motd.d/*
systemd-machine-id-setup
: >/etc/resolv.conf
