"""LFEKT, its successor and the baselines, on one contract (`base`) and in one `registry`; and `mastery`.

May import: features, kernels, torch.
"""
