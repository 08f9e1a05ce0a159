#!/bin/bash
# Usage: add-el9.sh ROOT FIREWALLD-LAYER OUTPUT
set -euo pipefail
umask 022
root=$1 firewalld=$2 output=$3
home=$output/opt/el9

echo "## fetching Python 3.9, GCC 11 and glibc 2.34"
micromamba create --quiet --yes --prefix "$home" --relocate-prefix /opt/el9 --override-channels --channel conda-forge \
    python=3.9 pip gcc_impl_linux-64=11 sysroot_linux-64=2.34
condor=$(dpkg-query --admindir "$root/var/lib/dpkg" --show --showformat '${Version}' condor | grep -oE '^[0-9]+')
"$home/bin/python3.9" -m pip install --quiet --disable-pip-version-check --root-user-action ignore --use-pep517 \
    psutil==5.8.0 pyroute2==0.5.14 "htcondor==$condor.*" setuptools==53.0.0 wheel==0.36.2
sysroot=$home/x86_64-conda-linux-gnu/sysroot
cp -r "$root/usr/include/security" "$sysroot/usr/include/"
cp -L "$root/usr/lib/x86_64-linux-gnu/libpam.so" "$sysroot/usr/lib64/"
# conda-forge's files are writable by their group, which setup refuses.
chmod -R go-w "$home"

mkdir -p "$output"/usr/{bin,sbin,local/bin}
ln -s /opt/el9/bin/python3.9 "$output/usr/bin/python3"
ln -s /opt/el9/bin/{pip,condor-tether} "$output/usr/local/bin/"
# These need Debian's own Python.
for program in bin/firewall-cmd sbin/firewalld; do
    sed "1c #!/usr/bin/$(readlink "$root/usr/bin/python3")" "$firewalld/usr/$program" >"$output/usr/$program"
    chmod +x "$output/usr/$program"
done

# The stack that authselect's sssd profile gives sshd. pam_sss and pam_lastlog are not here, but jumps count them.
mkdir -p "$output"/etc/{pam.d,authselect}
ln -s /etc/authselect/{password-auth,postlogin} "$output/etc/pam.d/"
cat >"$output/etc/pam.d/sshd" <<'END'
#%PAM-1.0
auth       substack     password-auth
auth       include      postlogin
account    required     pam_sepermit.so
account    required     pam_nologin.so
account    include      password-auth
session    required     pam_selinux.so close
session    required     pam_loginuid.so
session    required     pam_selinux.so open env_params
session    required     pam_namespace.so
session    optional     pam_keyinit.so force revoke
session    optional     pam_motd.so
session    include      password-auth
session    include      postlogin
END
cat >"$output/etc/authselect/password-auth" <<'END'
auth     required                                      pam_env.so
auth     [default=1 ignore=ignore success=ok]          pam_localuser.so
auth     sufficient                                    pam_unix.so nullok
auth     sufficient                                    pam_sss.so forward_pass
auth     required                                      pam_deny.so
account  required                                      pam_unix.so
account  sufficient                                    pam_localuser.so
account  [default=bad success=ok user_unknown=ignore]  pam_sss.so
account  required                                      pam_permit.so
session  optional                                      pam_keyinit.so revoke
session  required                                      pam_limits.so
-session optional                                      pam_systemd.so
session  [success=1 default=ignore]                    pam_succeed_if.so service in crond quiet use_uid
session  required                                      pam_unix.so
session  optional                                      pam_sss.so
END
cat >"$output/etc/authselect/postlogin" <<'END'
session  optional                    pam_umask.so silent
session  [success=1 default=ignore]  pam_succeed_if.so service !~ gdm* service !~ su* quiet
session  [default=1]                 pam_lastlog.so nowtmp showfailed
session  optional                    pam_lastlog.so silent noupdate showfailed
END
