"""What is done to a job's processes.

`annexes` has the ending sequence, and `confinement` the limits. `evictions` ends an annex whose job goes on.
`suspects` spares what is not proved. In `fences`, others wait for an ending.
"""
