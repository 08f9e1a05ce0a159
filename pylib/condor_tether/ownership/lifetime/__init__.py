"""When a job is over.

`runs` follows what starters run in this node's slots. `leases` decides from those, or from the word of the lead or the
schedd, whether an attempt lives. `attempts` is where one becomes known and ends.
"""
