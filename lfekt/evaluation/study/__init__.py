"""The experiments of the paper's section 5: what to train, and the statistics of the saved predictions."""
