"""The Prefect flows: the order of the tasks.

May import: tasks, expectations, data, kernels, models, training, evaluation, reports,
retraining, servers, polars, prefect.
"""

from lfekt import environment

environment.prepare()
