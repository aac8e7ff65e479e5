"""lfekt-plus, the default model. `model` has its equations."""
