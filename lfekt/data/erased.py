"""Students who were erased from a dataset. They are known by a salted digest, and no log brings them back."""

import hashlib
import json
import re
import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from lfekt.data.staging import Staged
from lfekt.files import write_text

BLANK = "[erased]"
# Around an id in running text. The digits of a decimal, a date or a time of day are none.
BEFORE, AFTER = r"(?<!\w)(?<!\d[.:-])", r"(?!\w)(?![.:-]\d)"


@dataclass(frozen=True)
class Erased:
    salt: str = ""
    lengths: dict[str, int] = field(default_factory=dict)  # of each digest's id

    @classmethod
    def load(cls, path: Path) -> "Erased":
        return cls(**json.loads(path.read_text())["erased"]) if path.exists() else cls()

    def save(self, path: Path) -> None:
        write_text(path, json.dumps({"format": 1, "erased": vars(self)}))

    def _digest(self, student: str) -> str:
        return hashlib.sha256(f"{self.salt}{student}".encode(errors="replace")).hexdigest()

    def __contains__(self, student: str) -> bool:
        return bool(self.lengths) and self._digest(student) in self.lengths

    def adding(self, student: str) -> "Erased":
        salted = replace(self, salt=self.salt or secrets.token_hex(16))
        return replace(salted, lengths=self.lengths | {salted._digest(student): len(student)})

    def redact(self, text: str) -> str:
        for length in set(self.lengths.values()):
            for found in reversed(list(re.finditer(f"(?s){BEFORE}(?=(.{{{length}}}){AFTER})", text))):
                if found[1] in self:
                    text = text[: found.start(1)] + BLANK + text[found.end(1) :]
        return text

    def without(self, table: Staged) -> Staged:
        """Without their rows, the text of unreadable rows that name them, or the name of a file of theirs."""
        if not self.lengths or not table.parts:
            return table
        theirs = pl.col("student").is_in([id_ for id_ in table.rows["student"].unique() if id_ in self])
        rows = table.rows.filter(~theirs)
        emptied = set(table.rows["part"].unique()) - set(rows["part"].unique())
        parts = [replace(part, name=BLANK) if at in emptied else part for at, part in enumerate(table.parts)]
        texts = [text if not text or self.redact(text) == text else BLANK for text in table.set_aside["text"]]
        return Staged(parts, rows, table.set_aside.with_columns(text=pl.Series(texts, dtype=pl.String)))


NO_ONE = Erased()
