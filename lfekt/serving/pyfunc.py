"""The MLflow model. It is stored as a bundle and a few lines of code, in place of a pickle."""

import json
import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import lfekt
from lfekt import environment
from lfekt.data.formats import USUAL
from lfekt.data.reading import from_json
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
    "low": "double",
    "high": "double",
    "level": "string",
    "stuck": "boolean",
}
_REPLY = schema.Schema(
    [
        *(schema.ColSpec("string", name) for name in ("student", "exercise")),
        schema.ColSpec("double", "p"),
        schema.ColSpec(
            schema.Array(schema.Object([schema.Property(*each) for each in _MASTERY.items()])), "mastery"
        ),
    ]
)
_PARAMS = schema.ParamSchema(
    [schema.ParamSpec("at", "string", ""), schema.ParamSpec("mastery", "boolean", True)]
)
# This runs against the stored copy of the package or, if it is imported already, against a later release.
_LOADER = """from lfekt.serving.pyfunc import TracingModel
from mlflow.models import set_model

set_model(TracingModel())
"""
# What a prediction imports. The package itself travels with the model, so no index is asked for it by name.
_IMPORTED = "filelock mlflow numba numpy pandas polars pyarrow python-dateutil rpds-py safetensors torch"


def signature(bundle: Path) -> ModelSignature:
    """MLflow drops a column that this does not list, so it lists the model's own and every usual name.

    Only ids have a type, which keeps `007` as it is in a CSV. The reader checks the rest.
    """
    reading = from_json(json.loads((bundle / "bundle.json").read_text())["notes"].get("reading"))
    own = [
        (role, each) for role, name in reading.columns.items() if name for each in (name, name.split(".")[0])
    ]
    usual = [(role, name) for role, names in USUAL.items() for name in names.replace(";", "").split()]
    ids = {name for role, name in own + usual if role in ("student", "exercise")} - {
        name.split(".")[0] for _, name in own if "." in name
    }
    names = dict.fromkeys(name for _, name in own + usual)
    inputs = [schema.ColSpec("string" if name in ids else schema.AnyType(), name, False) for name in names]
    return ModelSignature(schema.Schema(list(inputs)), _REPLY, _PARAMS)


def pip_requirements() -> list[str]:
    """The installed versions, without local labels such as `+cpu`, which PyPI does not have."""
    return [f"{name}=={version(name).partition('+')[0]}" for name in _IMPORTED.split()]


class TracingModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self.predictor = lfekt.Tracer.load(context.artifacts["bundle"]).predictor
        # Compile the kernels for whole histories now, and not during the first request.
        self.predict(context, pd.DataFrame({"student": "a", "exercise": range(100), "correct": True}))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        from lfekt.serving.histories import reply
        from lfekt.tracing.values import moment

        asked = params or {}
        try:
            at, rows = moment(asked.get("at"), "at", self.predictor.reading), model_input.to_dict("records")
            return pd.DataFrame(reply(self.predictor, rows, at, asked.get("mastery", True))._asdict())
        except LfektError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def save(bundle: Path, folder: Path) -> None:
    """Write the model to a new `folder`, with the bundle in `artifacts/bundle`."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        # An example would be run, which loads torch and the kernels, only to check the signature.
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
            signature=signature(bundle),
            pip_requirements=pip_requirements(),
        )
