"""Answer the core's questions. Sensors only look, and raise OSError or TetherError when they cannot tell.

`runs`, `sweep`, `contents` and `unowned` look at this node's processes. `logins` traces what arrives over ssh,
and `connections` answers for what left from here. `leads` asks other workers, and `schedds` a job's schedd.
`workers` tells which hosts are workers. A sensor that is no coroutine blocks, and is run in a thread.
"""
