"""Whose a process is.

`logins` and `sessions` ask the connection's source, where `origins` answers. `placing` then moves them into their job.
`strays` does the same for what a sweep finds. `unheard` and `adoption` are about logins that are no job's.
"""
