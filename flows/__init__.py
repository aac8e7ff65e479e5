"""The Prefect flows."""

from lfekt import environment

environment.prepare()
