"""The embedded Prefect and MLflow servers: for one run, or until Ctrl-C.

May import: prefect.
"""
