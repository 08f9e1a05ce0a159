"""Stock HTCondor, condor-tether and Slurm, measured side by side on the test hosts. `bench/run` starts it."""
