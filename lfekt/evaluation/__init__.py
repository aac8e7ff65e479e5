"""Judging a model on held-out answers: folds, scores, intervals, the backtest, the audit and the study.
And judging exercises.

May import: data, features, models, training, polars.
"""
