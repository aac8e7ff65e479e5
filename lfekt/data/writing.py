"""Tables to files."""

from pathlib import Path

import polars as pl

from lfekt.files import atomic_write


def write_table(table: pl.DataFrame, out: Path) -> None:
    """As Parquet, or as CSV, where a leading quote keeps a spreadsheet from running text as a formula."""
    with atomic_write(out) as draft:
        if out.suffix.lower() == ".csv":
            guarded = table.with_columns(pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1"))
            guarded.write_csv(draft, float_precision=6, quote_style="non_numeric")
        else:
            table.write_parquet(draft)
