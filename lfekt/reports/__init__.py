"""Pages for people: the class report, the study's report and the validation page.

May import: data, features, models, training, evaluation, tracing, polars, torch.
"""
