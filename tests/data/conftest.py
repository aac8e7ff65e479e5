import pytest

from lfekt.data.ingest import read_log
from lfekt.settings import DataSettings


@pytest.fixture
def read(tmp_path):
    """Read logs that are typed as text, each line stripped of its indent."""

    def typed(*texts, encoding="utf-8", **settings):
        paths = [tmp_path / f"log{at}.csv" for at in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text("\n".join(line.lstrip(" ") for line in text.strip("\n ").split("\n")), encoding)
        return read_log(paths, DataSettings(**settings))

    return typed
