"""The experiments of the paper's section 5: what to train, and the report on the saved predictions."""
