"""Set a worker up, take that back, and check the result.

`set_up` and `undo` plan `edits`, and make all of them or none. The edits come from `libexec` for the programs,
`placement` for HTCondor's configuration, `pam` for sshd's PAM stack, and `sessions` for OpenSSH's files. `running` and
`listeners` have HTCondor and sshd take them up. `checkup` runs each of the checks for `doctor`.
"""
