"""A trained model in use. `tracer` is the way in: to `core` for a student, and to `logs` for many."""
