"""LFEKT, its successor and the baselines, on one contract (`base`) and in one `registry`.

May import: features, kernels, torch.
"""
