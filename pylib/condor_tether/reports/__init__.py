"""The journal, and what is told from it.

`journal` writes and reads the files. `stories`, `leaks` and `endings` sum their events up, and `narration` puts them
into words. `survey` gathers every worker's part from the collector. `shares` divides bounded room among users.
"""
