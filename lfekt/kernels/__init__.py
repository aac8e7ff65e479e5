"""Recurrences over students' histories: each in plain PyTorch, and in faster backends.

May import: features.answers, features.batch, features.buckets, features.levels, torch, numba, triton.
"""
