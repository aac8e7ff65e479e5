"""The interaction table to arrays: splits, vocabularies, buckets and exercise statistics.

May import: data, kernels.numba.tallies, polars, torch.
"""
