"""A trained model in use. `tracer` is the way in; it follows students through `core`, and logs through `logs`."""
