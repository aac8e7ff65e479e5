import pytest

from lfekt.errors import LfektError
from lfekt.settings import Settings, as_overrides, parse_assignment, read_file, resolve


def assigned(*assignments):
    return resolve(*map(parse_assignment, assignments))


def test_a_file_assignments_and_flow_parameters_agree(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text(
        'models = ["lfekt", "dkt"]\n[train]\nlearning_rate = 1e-3\n'
        '[data.columns]\nstudent = "007"\n[model]\noptions.blocks = 2\n'
    )
    expected = resolve(read_file(path))
    assert (expected.data.columns, expected.model.options) == ({"student": "007"}, {"blocks": 2})
    assert expected == assigned(
        "models=lfekt,dkt", "train.learning_rate=.001", "data.columns.student=007", "model.options.blocks=2"
    )
    nested = {"data": {"columns": {"student": "007"}}, "model.options": {"blocks": 2}}
    assert expected == resolve(nested | {"models": ["lfekt", "dkt"], "train.learning_rate": 0.001})
    assert expected == resolve(as_overrides(expected))


def test_text_settings_stay_text():
    columns = assigned("data.columns.correct=true", "data.columns.start=Time (a=b)").data.columns
    assert columns == {"correct": "true", "start": "Time (a=b)"}
    assert assigned('data.columns={student = "who"}').data.columns == {"student": "who"}


def test_the_preset_lies_under_the_users_keys_whatever_their_order():
    settings = assigned("model.dim=32", "preset=paper")
    assert (settings.model.dim, settings.model.dropout) == (32, 0.2)
    assert settings.data.drop_untagged and settings.train.evaluate_in_windows
    assert resolve() == Settings()


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.max_epoch=3", "Did you mean train.max_epochs"),
        ("batch_size=3", "Did you mean train.batch_size"),
        ("model=dkt", "or models to choose"),
        ("data.columns=who", "is a table"),
        ("model.dim=wide", "model.dim cannot be 'wide'"),
        ("model.dim=2.5", "model.dim cannot be 2.5"),
        ("model.dropout=1", "less than 1"),
        ("train.learning_rate=nan", "finite"),
        ("folds=0", "greater than or equal to 1"),
        ("models=a,a", "each once"),
        ("device=gpu", "cuda"),
        ("folds", "KEY=VALUE"),
    ],
)
def test_a_slip_is_named(assignment, message):
    with pytest.raises(LfektError, match=message):
        assigned(assignment)


def test_a_bad_file_is_named(tmp_path):
    with pytest.raises(LfektError, match="Cannot read"):
        read_file(tmp_path / "absent.toml")
    (tmp_path / "bad.toml").write_text("folds: 3")
    with pytest.raises(LfektError, match="not valid TOML"):
        read_file(tmp_path / "bad.toml")
