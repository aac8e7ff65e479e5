"""The Great Expectations suites, as JSON, and the code that runs them.

May import: features.buckets, polars, great_expectations.
"""

from lfekt import environment

environment.prepare()
