"""The root daemon. `ownership/` is its core, and decides everything. This package serves that core:

    api/         turns requests from the wrapper, the hooks, PAM, the commands and the peers into events
    driver.py    feeds each event to the core, saves what has changed, and routes the actions that come back
    sensors/     answer the core's questions about the kernel, HTCondor and other workers
    enforcer.py  carries out its acts, and is the only code that can harm a process
    telemetry/   measures usage and health, and publishes them
    assembly.py  puts these together, and main.py runs them
    keeper.py    is the process above the daemon, which restarts it

There is one event loop. What may block runs in a thread, which returns a value and touches no record. Every task
belongs to one `Supervisor`. docs/architecture.md has the diagram.
"""
