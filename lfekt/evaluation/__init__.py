"""Judging a model on held-out answers: folds, scores, intervals, the audit and the study.

May import: features, models, training, polars.
"""
