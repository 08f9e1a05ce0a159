"""HTCondor's configuration, ads and daemons.

The bindings can hang or abort, so `bindings` is imported only inside the functions that need it. The daemon never loads
it: it asks `config`, `startd`, `schedd` and `collector`, which run processes through `tools`, and it reads job ads only
through `literals`. The commands ask `roster`, `history` and `job_lookup`, which fork through `queries`.
`attributes`, `summary` and `packing` make what we put into ads. Only `holds` changes a job's state.
"""
