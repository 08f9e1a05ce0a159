"""The `condor-tether` command. `main` lists the subcommands, and each is a module of that name.

The other modules are their parts: `common` asks the daemon and prints, and `pool_ps` and `unowned` are forms of `ps`.
"""
