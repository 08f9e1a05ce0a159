"""Whatever an HTCondor job starts, on any worker, belongs to that job."""

__version__ = "0.3.0"
