# Package files on the control node, which are copied to each worker and installed.
# With none, the package comes from the workers' repositories.
condor_tether_files: []

# What to install from the repositories. Name a version to upgrade: condor-tether=1.2.3 on Debian, condor-tether-1.2.3 on EL.
condor_tether_packages: [condor-tether]

# audit or enforce. With "keep", each worker's mode stays as it is, audit at first.
condor_tether_mode: keep

# With false, OpenSSH's files are left alone. With "keep", each worker's choice stays as it is, true at first.
condor_tether_sessions: keep

# Such as {TETHER_KILL_GRACE: 10, TETHER_EXEMPT_USERS: [backup, nagios]}. A knob that you take out gets its default.
condor_tether_knobs: {}
condor_tether_knobs_file: /etc/condor/config.d/98-tether-knobs.conf

# The worker whose daemon `doctor` tries to reach. By default it is the first of the play, which is set up first.
# With "", none is tried.
condor_tether_peer: "{{ hostvars[ansible_play_hosts_all[0]].ansible_facts.fqdn | default('') }}"
