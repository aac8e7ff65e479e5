"""Raw logs to the interaction table.

May import: polars.
"""
