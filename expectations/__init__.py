"""The Great Expectations suites, as JSON, and the code that runs them."""

from lfekt import environment

environment.prepare()
