"""What ./demo runs: one scene on a real pool, without condor-tether and then with it."""
