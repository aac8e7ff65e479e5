"""The Great Expectations suites, as JSON, and the code that runs them.

May import: data.formats, data.merging, data.reading, features.buckets, features.subsequences,
evaluation.metrics, polars, great_expectations.
"""
