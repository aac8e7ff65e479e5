"""Small tables beside a log: of exercises, of students, of concepts' names, and a split."""

from pathlib import Path

import polars as pl

from lfekt.data import formats, sources, values
from lfekt.data.formats import Format
from lfekt.data.recognition import side_columns
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

NO_KEY = "its exercise has no key in data.exercises"


def beside(folder: Path, layout: Format) -> dict[str, str]:
    """The side tables that a public log comes with, where they lie near its `folder`."""
    near = [folder, *(folder.resolve().parent / name for name in ("contents", "metadata", ""))]
    found = {
        name: [each for place in near for each in sorted(place.glob(pattern))]
        for name, pattern in layout.beside.items()
    }
    return {name: str(paths[0].resolve()) for name, paths in found.items() if paths}


def companions(folder: Path) -> list[Path]:
    """Those of any format."""
    return sorted({Path(path) for layout in formats.TABLES for path in beside(folder, layout).values()})


def read(kind: str, path: str | Path, settings: DataSettings) -> pl.DataFrame:
    """The columns that it has of `formats.SIDE_TABLES[kind]`, as text. Its ids are read as a log's are."""
    known, path = formats.SIDE_TABLES[kind], Path(path).expanduser()
    key, *others = known
    if not path.is_file():
        raise LfektError(f"{path}: no such file of {kind.replace('_', ' ')}")
    own = {key: f"{formats.plain(settings.columns.get(key, ''))} {known[key]}"}  # the log's name for the key
    for table in sources.tables_in(path, DataSettings(columns=settings.columns, encoding=settings.encoding)):
        with sources.blaming(path.name):
            places = side_columns(table.header, known | own)
            if key not in places or len(places) < 2:
                raise LfektError(f"needs the columns {key} and {' or '.join(others)}")
            rows = table.read(sorted(set(places.values())), False).lazy().collect()
            for line, reason in rows.drop_nulls("reason").select("line", "reason").head(1).rows():
                raise LfektError(f"line {line}: {reason}")
        cells = rows.select(
            values.cleaned(pl.col(str(at)), values.NULL_IDS).alias(role) for role, at in places.items()
        )
        return (
            cells.with_columns(values.ids(cells[key]).cast(pl.String).alias(key))
            .drop_nulls(key)
            .unique(maintain_order=True)
        )
    raise LfektError(f"{path.name}: holds no table")


def one_row_each(kind: str, settings: DataSettings) -> pl.DataFrame:
    """The side table that `settings` names, or an empty one. An exercise may have a row for each concept."""
    key, *others = formats.SIDE_TABLES[kind]
    blank = pl.DataFrame(schema=dict.fromkeys([key, *others], pl.String))
    if not (path := getattr(settings, kind)):
        return blank
    rows = pl.concat([blank, read(kind, path, settings)], how="diagonal")
    combined = {}
    if kind == "exercises":
        layout = formats.named(settings.format or "own")
        with sources.blaming(Path(path).name):
            tags = values.concepts(
                rows.select(values.cleaned(pl.col("concepts"), layout.nulls)).to_series(), layout, settings
            )
        rows = rows.with_columns(concepts=tags.cast(pl.String))
        combined = {
            "concepts": values.joined(
                pl.col("concepts").drop_nulls().str.join(values.JOINER).str.split(values.JOINER)
            )
        }
        for exercise in rows.drop_nulls("key").filter(pl.col("key").n_unique().over(key) > 1)[key].head(1):
            raise LfektError(f"{Path(path).name}: the exercise {exercise!r} has two keys")
    return (
        rows.group_by(key, maintain_order=True)
        .agg(pl.exclude(list(combined)).drop_nulls().first(), **combined)
        .select(key, *others)
    )


def check_keys(rows: pl.DataFrame, tables: dict[str, pl.DataFrame], reading: DataSettings) -> None:
    for kind, table in tables.items():
        listed = table.to_series()
        if len(listed) and len(rows):
            own = rows[listed.name].unique().cast(pl.String)
            if not own.is_in(listed.implode()).any():
                raise LfektError(
                    f"{Path(getattr(reading, kind)).name} has none of the log's {kind}: it has "
                    f"{listed[0][:60]!r}, and the log {own.min()!r:.60}. Spell the ids alike"
                )


def applied(rows: pl.DataFrame, exercises: pl.DataFrame) -> pl.DataFrame:
    """Rows with no concept take their exercise's, and responses are marked by its key."""

    def of_exercise(column: str) -> pl.Expr:
        return (
            pl.col("exercise")
            .cast(pl.String)
            .replace_strict(exercises["exercise"], exercises[column], default=None)
        )

    if exercises["concepts"].str.len_bytes().sum():
        untagged = pl.col("concepts").is_null() | (pl.col("concepts") == "")
        tags = of_exercise("concepts").fill_null("").cast(pl.Categorical)
        rows = rows.with_columns(concepts=pl.when(untagged).then(tags).otherwise("concepts"))
    if rows["response"].count():
        response, key = (
            text.str.to_lowercase().str.strip_suffix(".0")
            for text in (pl.col("response").cast(pl.String), of_exercise("key"))
        )
        rows = rows.with_columns(
            correct=pl.coalesce("correct", (response == key).cast(pl.Int8)),
            reason=pl.when(response.is_not_null() & key.is_null()).then(pl.lit(NO_KEY, pl.Categorical)),
        )
    return rows.with_columns(pl.coalesce("concepts", "exercise")).drop("response")
