"""The model as MLflow serves it: `pyfunc` wraps `histories`, which knows nothing of MLflow.

May import: data, training.fitting, tracing, polars, mlflow.
"""
