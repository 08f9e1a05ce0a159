"""What is done to a job's processes.

`annexes` has the ending sequence, and `confinement` the limits. `evictions` ends an annex whose job goes on.
`terminals` and `suspects` spare what is not proved. In `fences` and `stops`, others wait for an ending.
"""
