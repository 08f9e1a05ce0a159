"""The protocol between the daemons of different workers. It holds no ownership rules.

`messages` lists what can be said, and `wire` carries it over one connection and signs it. `links` opens connections and
asks. `server` accepts them and answers.
"""
