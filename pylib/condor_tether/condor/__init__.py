"""Knobs, ads and queries. The only package that imports the HTCondor bindings."""
