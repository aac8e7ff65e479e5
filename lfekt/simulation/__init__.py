"""Simulated learners, the raw layouts to write them in, and the worlds on which the starter is pretrained.

May import: data, features, kernels, models, training, polars, torch.
"""
