"""What the programs in hooks/ call.

They hold no policy and run in front of every job and login, so they import almost nothing. `setup` copies this
package next to them: it must not import the rest of condor_tether.
"""
