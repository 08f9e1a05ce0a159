"""The core: every rule that can lead to a signal, a refusal or a limit. It does no I/O and reads no clock.

`core.Core.handle` takes an event and the time, and returns actions. A question or an act is answered by a later event,
and the answer may be `Unknown`. That never ends, refuses or forgets anything: the question is asked again, and an
alarm is raised if it lasts.

A run, an attempt and an annex are saved, so each has an `advance` that looks at it as it is now and takes the next
step. A restart then needs no path of its own. Everything else is a coroutine on `model.scheduler`.

From the lowest floor up: `model`, `lifetime`, `ending`, `attribution`, `upkeep` and `core`. Each imports only those
below it. docs/architecture.md follows one login through them.
"""
