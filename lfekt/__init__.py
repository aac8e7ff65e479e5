"""Knowledge tracing, from raw logs to mastery.

The modules at this level serve every package, and import none.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lfekt.errors import LfektError
    from lfekt.tracing.exercises import ExerciseStatistics
    from lfekt.tracing.fit import backtest, fit
    from lfekt.tracing.mastery import Mastery
    from lfekt.tracing.state import State
    from lfekt.tracing.tracer import Tracer

__all__ = ["ExerciseStatistics", "LfektError", "Mastery", "State", "Tracer", "backtest", "fit"]

# Imported on first use: torch and Polars take seconds, and every command imports this package.
_MODULES = {
    "ExerciseStatistics": "tracing.exercises",
    "LfektError": "errors",
    "Mastery": "tracing.mastery",
    "State": "tracing.state",
    "Tracer": "tracing.tracer",
    "backtest": "tracing.fit",
    "fit": "tracing.fit",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'lfekt' has no attribute {name!r}")
    return getattr(importlib.import_module(f"lfekt.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
