"""The project's settings are found wherever the arguments put pytest's rootdir."""

import pytest

from tenantkit.config.project import root_of, table_of

SETTINGS = '[tool.pytest.ini_options]\n[tool.tenantkit]\npolicy = "tenants.toml"\n'


@pytest.fixture
def project(pytester):
    for name, text in {
        "app/pyproject.toml": SETTINGS,
        "app/tests/unit/test_a.py": "",
        "app/ci/pytest.ini": "",
        "app/lib/pyproject.toml": "[project]\nname = 'lib'",
        "other/pyproject.toml": "[tool.pytest.ini_options]",
        "other/pytest.ini": "",
        "out/report.html": "",
    }.items():
        (pytester.path / name).parent.mkdir(parents=True, exist_ok=True)
        (pytester.path / name).write_text(text)
    return pytester.path / "app"


@pytest.mark.parametrize(
    ("folder", "arguments"),
    [
        ("app", ""),
        ("app", "--tenantkit-traces ../out"),
        ("app", "--tenantkit-traces ../other"),
        ("app", "tests/unit/test_a.py::test_b --tenantkit-traces ../out/report.html"),
        ("app", "-c ci/pytest.ini"),
        ("app", "-c ../other/pytest.ini tests"),
        ("app", "--rootdir ../out"),
        ("app", "lib"),
        ("app/tests/unit", ""),
        ("other", "../app/tests"),
        (".", "app/tests --tenantkit-traces out"),
    ],
)
def test_the_settings_and_the_root_stay_put(pytester, monkeypatch, project, folder, arguments):
    monkeypatch.chdir(pytester.path / folder)
    config = pytester.parseconfig(*arguments.split())
    assert table_of(config) == {"policy": str(project / "tenants.toml")}
    assert root_of(config) == project


def test_a_pytest_ini_does_not_hide_them(pytester, monkeypatch, project):
    (project / "pytest.ini").touch()
    (project / "tests/pytest.ini").touch()
    monkeypatch.chdir(project)
    for arguments, root in (([], project), (["tests"], project / "tests")):
        config = pytester.parseconfig(*arguments)
        assert table_of(config) == {"policy": str(project / "tenants.toml")}
        assert root_of(config) == root


def test_another_projects_tests_do_not_get_them(pytester, monkeypatch, project):
    monkeypatch.chdir(project)
    assert table_of(pytester.parseconfig("../other")) == {}


@pytest.mark.slow
def test_xdists_workers_find_them_too(pytester, monkeypatch, project):
    (project / "pyproject.toml").write_text("[tool.tenantkit.server-limits]\nupdates = 7\n")
    (project / "tests/unit/test_a.py").write_text(
        "def test_a(tenantkit_settings): assert tenantkit_settings.server_limits.updates == 7"
    )
    monkeypatch.chdir(project)
    result = pytester.runpytest_subprocess("-n1", "--tenantkit-traces", "../other")
    result.assert_outcomes(passed=1)


@pytest.mark.parametrize("option", ["--help", "--markers", "--fixtures", "--setup-plan", "--co"])
@pytest.mark.parametrize("setting", ["", "watch = true", "disturb = true"])
def test_pytests_own_listings_work(pytester, option, setting):
    pytester.makepyprojecttoml(f"[tool.tenantkit]\n{setting}")
    pytester.makepyfile("def test_it(): pass")

    result = pytester.runpytest_inprocess("-p", "no:asyncio", option)

    assert (result.ret, "error: " in result.stdout.str()) == (0, False)
    assert option != "--help" or "--tenantkit-watch" in result.stdout.str()
