"""All calls to MLflow: `runs` for experiments, `versions` for the model registry."""
