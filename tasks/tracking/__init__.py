"""What the flows record in MLflow: `runs` and `studies` in experiments, and `versions` of models."""
