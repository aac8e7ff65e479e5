"""Numba, for float32 on a CPU."""
