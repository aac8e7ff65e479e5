"""The Prefect tasks: one file a stage. They hand on paths, never frames."""

from lfekt import environment

environment.prepare()
