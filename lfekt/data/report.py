"""The account of a log: where every row went, what was found, and the paper's Table 2."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    format: str
    files: list[str]
    rows_in: int  # = merged + set_aside + kept
    merged: int
    set_aside: int
    kept: int
    reasons: dict[str, int]  # why rows were set aside
    columns: dict[str, str]  # role -> the log's name
    found: dict[str, bool]  # for concepts, start, answer_time and hints
    start_is_certain: bool  # False: a bare timestamp, which may mark the answer's end, stands for the start
    notes: list[str]
    statistics: dict[str, int]  # Table 2: how many distinct values each input takes
    share_correct: float

    def lines(self) -> list[str]:
        files = self.files[0] if len(self.files) == 1 else f"{len(self.files)} files"
        lines = [
            f"Read {files} as {self.format}: {self.rows_in:,} rows in = {self.kept:,} answers kept "
            f"+ {self.merged:,} merged + {self.set_aside:,} set aside"
        ]
        lines += [f"  set aside, {reason}: {count:,}" for reason, count in self.reasons.items()]
        if renamed := [f"{role} = {name}" for role, name in self.columns.items() if role != name]:
            lines.append(f"  columns: {', '.join(renamed)}")
        found, absent = ([name for name, has in self.found.items() if has == side] for side in (True, False))
        lines.append(
            f"  found: {', '.join(found) or 'no optional column'}"
            + f"; not in the log: {', '.join(absent)}" * bool(absent)
        )
        lines += [f"  note: {note}" for note in self.notes]
        counts = ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in self.statistics.items())
        return [*lines, f"  distinct: {counts}; {self.share_correct:.1%} right"]
