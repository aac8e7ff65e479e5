"""What retraining decides: which logs are new, how they differ, and whether a challenger is better.

May import: data, training, evaluation, polars.
"""
