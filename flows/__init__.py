"""The Prefect flows: the order of the tasks.

May import: tasks, expectations, data, features.splits, kernels, models, training, evaluation, reports,
retraining, servers, prefect.
"""

from lfekt import environment

environment.prepare()
