"""The `lfekt` command."""
