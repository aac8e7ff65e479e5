"""Pages for people: on a class, its exercises, a study, a backtest and a validation.

May import: data, features, models, training, evaluation, tracing, expectations.runner, polars, torch.
"""
