"""The MLflow model. It is stored as a bundle and a few lines of code, in place of a pickle."""

import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import lfekt
from lfekt import environment
from lfekt.errors import LfektError

environment.prepare()

import mlflow.pyfunc  # noqa: E402
import pandas as pd  # noqa: E402
from mlflow.exceptions import MlflowException  # noqa: E402
from mlflow.models import ModelSignature  # noqa: E402
from mlflow.pyfunc.model import PythonModel  # noqa: E402
from mlflow.types import schema  # noqa: E402

_MASTERY = {
    "concept": "string",
    "name": "string",
    "mastery": "double",
    "answers": "long",
    "enough": "boolean",
}
# MLflow would refuse whole seconds for a double, or a list of concepts for a string: we check these.
_OPTIONAL = ("correct", "concepts", "order", "start", "answer_time", "hints")
_IDS = [schema.ColSpec("string", name) for name in ("student", "exercise")]

SIGNATURE = ModelSignature(
    inputs=schema.Schema([*_IDS, *(schema.ColSpec(schema.AnyType(), name, False) for name in _OPTIONAL)]),
    outputs=schema.Schema(
        [
            *_IDS,
            schema.ColSpec("double", "p"),
            schema.ColSpec(
                schema.Array(schema.Object([schema.Property(*each) for each in _MASTERY.items()])), "mastery"
            ),
        ]
    ),
    params=schema.ParamSchema(
        [schema.ParamSpec("at", "string", ""), schema.ParamSpec("mastery", "boolean", True)]
    ),
)
# This runs against the stored copy of the package or, if it is imported already, against a later release.
_LOADER = """from lfekt.serving.pyfunc import TracingModel
from mlflow.models import set_model

set_model(TracingModel())
"""
# What a prediction imports. The package itself travels with the model, so no index is asked for it by name.
_IMPORTED = "charset-normalizer filelock mlflow numba numpy pandas polars pyarrow rpds-py safetensors torch"


def pip_requirements() -> list[str]:
    """The installed versions, without local labels such as `+cpu`, which PyPI does not have."""
    return [f"{name}=={version(name).partition('+')[0]}" for name in _IMPORTED.split()]


class TracingModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self.predictor = lfekt.Tracer.load(context.artifacts["bundle"]).predictor
        # Compile the kernels for whole histories now, and not during the first request.
        self.predict(context, pd.DataFrame({"student": ["a"] * 100, "exercise": "b", "correct": 1}))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        from lfekt.serving.histories import reply
        from lfekt.tracing.values import moment

        asked = params or {}
        try:
            at, rows = moment(asked.get("at"), "at"), model_input.to_dict("records")
            return pd.DataFrame(reply(self.predictor, rows, at, asked.get("mastery", True))._asdict())
        except LfektError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def save(bundle: Path, folder: Path) -> None:
    """Write the model to a new `folder`, with the bundle in `artifacts/bundle`."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        # An example would be run, which loads torch and the kernels, only to check the signature above.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        # MLflow names an artifact after its folder.
        named = shutil.copytree(bundle, Path(scratch, "bundle"))
        loader = Path(scratch, "loader.py")
        loader.write_text(_LOADER)
        mlflow.pyfunc.save_model(
            str(folder),
            python_model=str(loader),
            artifacts={"bundle": str(named)},
            code_paths=[str(Path(lfekt.__file__).parent)],
            signature=SIGNATURE,
            pip_requirements=pip_requirements(),
        )
