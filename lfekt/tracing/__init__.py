"""A trained model in use. `tracer` is the way in: to `predictor` for a student, and to `logs` for many.

May import: data, features, kernels, models, training, evaluation, expectations.leaks, reports.classroom,
reports.exercises,
retraining.contest, polars, torch, mlflow.
"""
