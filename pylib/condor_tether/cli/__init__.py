"""The `condor-tether` command, one module a subcommand."""
