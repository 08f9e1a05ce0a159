"""Usage, health, ads and metrics. Nothing here can end, refuse or limit anything.

`sampler` measures each attempt as often as `pace` says, and `job_ads` sends the figures to the job's ad. `health` finds
stalls, zombies and ghosts, and `wiring` lines of ours that are gone. `status` makes the slot ads, with `process_list`
and the journal's `exports` in them.
"""
