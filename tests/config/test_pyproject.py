import pytest

from tenantkit.config.pyproject import load_config
from tenantkit.model.errors import UsageError


def test_paths_are_relative_to_the_nearest_pyproject(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.tenantkit]\nhistories = "saved"\njobs = 2')
    (tmp_path / "below").mkdir()
    assert load_config(tmp_path / "below") == {"histories": [str(tmp_path / "saved")], "jobs": 2}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("data_converter = 'a:b'", "unknown key 'data_converter'; did you mean 'data-converter'"),
        ("jobs = true", "jobs must be an integer"),
        ("accept-drift = [{step = 'a', kind = 'queue'}]", "entry 1 needs reason"),
        ("accept-drift = [{stp = 'a'}]", "did you mean 'step'"),
    ],
)
def test_a_mistake_is_named(tmp_path, line, words):
    (tmp_path / "pyproject.toml").write_text(f"[tool.tenantkit]\n{line}")
    with pytest.raises(UsageError, match=words):
        load_config(tmp_path)
