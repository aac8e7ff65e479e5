"""The `lfekt` command.

May import: flows, tasks, servers, simulation, data, features, models, training, evaluation, tracing,
retraining, polars, click.
"""
