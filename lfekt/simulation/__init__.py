"""Simulated learners, and the raw layouts to write them in.

May import: data, polars.
"""
