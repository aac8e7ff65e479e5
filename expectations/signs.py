"""A sign that a table would show a model the outcomes that it is to predict.

Each measure is taken at the low end of its interval, so that a small log does not fail by chance. Signs are
looked for in the table with `index`, its latest stamp as `time`, and coded ids.
"""

from typing import NamedTuple

import polars as pl

EXAMPLES = 4
NEGLIGIBLE = 0.005  # the share of all answers below which a pattern cannot move a score
CORRECT = pl.col("correct")


class Sign(NamedTuple):
    measure: float
    cause: str = ""
    cure: str = ""
    rows: pl.DataFrame | None = None  # that show it

    def examples(self) -> list[dict[str, str]]:
        assert self.rows is not None
        shown = self.rows.head(EXAMPLES).select("student", "order", "exercise", "concepts", "correct", "time")
        shown = shown.with_columns(pl.col("time").dt.to_string("%Y-%m-%d %H:%M:%S%.f")).cast(pl.String)
        filled = [column.name for column in shown if column.str.len_bytes().sum()]
        return shown.select(pl.col(filled).fill_null("").str.head(80)).to_dicts()

    def explained(self, rule: str) -> str:
        rows = self.examples()
        shown = f"For example, as {', '.join(rows[0])}: {'; '.join(', '.join(row.values()) for row in rows)}"
        return (
            f"{self.cause}. {shown}. {self.cure}. If the rows are true as they are: --set data.trust={rule}"
        )


def seconds(span: pl.Expr) -> pl.Expr:
    return span.dt.total_milliseconds() / 1000
