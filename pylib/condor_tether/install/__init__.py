"""Wire condor-tether into a worker, take it out again, and check the result. `setup` and `doctor` are its commands."""
