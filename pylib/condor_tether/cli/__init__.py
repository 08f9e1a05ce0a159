"""The `condor-tether` command. `main` lists the subcommands. Each is a module of that name, but for those in `switch`.

`common` asks the daemon and prints. `tree` draws processes, and `scriptlets` is what the packages run.
"""
