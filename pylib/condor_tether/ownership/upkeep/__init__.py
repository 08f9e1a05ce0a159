"""What goes on in the background.

`sweeps` finds what no event has told of. `settling` takes an ended attempt's last steps.
`forgetting` drops old records.
"""
