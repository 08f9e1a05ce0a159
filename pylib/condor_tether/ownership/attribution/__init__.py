"""Whose a process is.

`logins` and `sessions` ask the connection's source, where `origins` answers. `placing` then moves them into their job.
`strays` does the same for what a sweep finds. `adoption` is about logins that are no job's.
"""
