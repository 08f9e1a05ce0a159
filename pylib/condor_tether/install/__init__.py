"""Set a host up, take that back, and check the result.

`goals` plan `edits`, and make all of them or none. The edits come from `libexec` for our own files, `placement` for
HTCondor's configuration, `pam` for sshd's PAM stack, and `ssh_config` for OpenSSH's files. `running` and `listeners`
have HTCondor and sshd take them up. `checkup` runs each of the checks for `doctor`.
"""
