"""Arrays to a trained bundle: batches, the one loop, and its optimiser.

May import: features, kernels, models, evaluation.metrics, torch.
"""
