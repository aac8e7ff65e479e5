"""The Prefect tasks: a file for each stage. They call the library and hand on paths, never frames.

May import: expectations, data, features, models, training, evaluation, serving, reports, retraining, servers,
polars, torch, prefect, mlflow.
"""

from lfekt import environment

environment.prepare()
