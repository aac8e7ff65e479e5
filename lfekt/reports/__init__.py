"""Pages for people: the class report, the study's and the backtest's, and the validation page.

May import: data, features, models, training, evaluation, tracing, polars, torch.
"""
