"""What goes on in the background.

`sweeps` finds what no event has told of, and drops old records. `settling` takes an ended attempt's last steps.
"""
