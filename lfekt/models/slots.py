"""Tables in a student's state that have a row for each concept or exercise that the student has met."""

import numpy as np
import torch
from torch import Tensor

from lfekt.features.answers import Array


class Slots:
    """Where a batch's `keys` lie among the sorted keys `known`, on the host, that name such tables' rows."""

    def __init__(self, known: Tensor, keys: Array) -> None:
        self._known, self._keys, array = known, keys, known.numpy()
        self._place = array.searchsorted(keys)
        self.met = array.searchsorted(keys, "right") > self._place
        self._rows = torch.from_numpy(self._place) if self.met.all() else None

    def recall(self, table: Tensor) -> Tensor:
        """Each key's row; zeros for a key that is new."""
        if self._rows is not None:
            return table.index_select(0, self._rows.to(table.device))
        rows = np.zeros((len(self._keys), *table.shape[1:]), (stored := table.cpu().numpy()).dtype)
        rows[self.met] = stored[self._place[self.met]]
        return torch.from_numpy(rows).to(table.device)

    def store(self, table: Tensor, rows: Tensor) -> Tensor:
        """A new table, in which each key has the last of its `rows`."""
        if len(self._keys) == 1 and self._rows is not None:
            return table.index_copy(0, self._rows.to(table.device), rows)
        old, new = table.cpu().numpy(), rows.numpy(force=True)
        if len(self._keys) == 1:
            merged = np.concatenate((old[: self._place[0]], new, old[self._place[0] :]))
        else:
            last = np.unique(np.concatenate((self._known, self._keys))[::-1], return_index=True)[1]
            merged = np.concatenate((old, new))[::-1][last]
        return torch.from_numpy(merged).to(table.device)

    def stored_keys(self) -> Tensor:
        """The keys of the tables that `store` gives."""
        return self._known if self._rows is not None else self.store(self._known, torch.tensor(self._keys))
