"""What the rules speak of. Nothing here ends, refuses or limits anything.

`records` are what a node knows, and `node` holds them. `events` come in with `facts`, and `actions` go out. `policy`
says whether the site allows an act. `scheduler` runs the rules, and asks again what has failed.
"""
