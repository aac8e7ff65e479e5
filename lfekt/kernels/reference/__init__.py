"""Plain PyTorch, for any device and precision."""
