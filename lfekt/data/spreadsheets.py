"""CSV files that people will open in a spreadsheet."""

import polars as pl


def as_text(table: pl.DataFrame) -> pl.DataFrame:
    """A leading quote keeps a spreadsheet from running a user's text as a formula."""
    return table.with_columns(pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1"))
