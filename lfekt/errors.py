"""The error that users are meant to read."""


class LfektError(Exception):
    """Bad input or settings. The message is one line that names the cause; the CLI shows no traceback."""
