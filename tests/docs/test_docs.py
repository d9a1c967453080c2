"""The manual's examples run, its links lead somewhere, and it lists every finding code."""

import ast
import re
import subprocess
import sys
import textwrap

import pytest

import tenantkit
from tenantkit.model.codes import codes
from tests.api.surface import PACKAGES, ROOT
from tests.docs import findings_page
from tests.replay.command import invoke

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {
    f"{page.stem.replace('-', '_')}_{number}": textwrap.dedent(block)
    for page in PAGES
    for number, block in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    )
}


def is_whole_test_file(block):
    """The rest are fragments, or speak of the reader's own `app`."""
    has_test = re.search(r"^(async def test_|def test_|class Test)", block, re.M)
    return has_test and re.match(r"(from|import) ", block) and not re.search(r"\b(my)?app\b", block)


@pytest.mark.slow
def test_whole_examples_pass(tmp_path):
    examples = {name: block for name, block in BLOCKS.items() if is_whole_test_file(block)}
    for name, block in examples.items():
        (tmp_path / f"test_{name}.py").write_text(block)
    # The rootdir holds only the examples, and the repository's folder is on the path.
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--rootdir",
        tmp_path,
        "-c",
        "/dev/null",
        tmp_path,
    ]

    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)

    assert done.returncode == 0, done.stdout
    assert "tutorial_0" in examples


@pytest.mark.parametrize("name", BLOCKS)
def test_an_example_compiles_and_uses_names_that_exist(name):
    tree = compile(BLOCKS[name], name, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)

    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            owner = {"tenantkit": tenantkit, "kit": tenantkit.Harness}.get(node.value.id)
            assert owner is None or hasattr(owner, node.attr), node.attr
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tenantkit"):
            assert node.module in PACKAGES
            exec(ast.unparse(node))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_finding_code_is_listed_and_no_other():
    source = "".join(path.read_text() for path in (ROOT / "tenantkit").rglob("*.py"))
    listed = set(codes())
    families = "|".join({code.partition("/")[0] for code in listed})

    assert set(re.findall(rf'"((?:{families})/[a-z-]+)"', source)) <= listed
    # Some codes are put together from a family and a name.
    names = {code.partition("/")[2].removesuffix("-drift") for code in listed}
    assert [name for name in names if not re.search(rf'["/]{name}(-drift)?"', source)] == []


def test_the_page_of_codes_is_up_to_date():
    """If not, run `python -m tests.docs.findings_page`."""
    assert findings_page.PAGE.read_text() == findings_page.page()


@pytest.mark.parametrize("typed", ["budget/overspent", " `Budget/Overspent`:", "budget"])
def test_explain_prints_the_meaning_and_the_remedy(typed):
    done = invoke("explain", typed)

    assert done.exit_code == 0
    assert all(text in done.stdout for text in codes()["budget/overspent"].values())


def test_explain_suggests_a_code_for_a_misspelt_one():
    done = invoke("explain", "budget/overspend")

    assert (done.exit_code, done.stdout) == (2, "")
    assert "Did you mean 'budget/overspent'?" in done.stderr


@pytest.mark.slow
def test_the_site_builds_without_a_warning(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]

    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)

    assert done.returncode == 0, done.stderr
    reference = (tmp_path / "api/index.html").read_text()
    assert [name for name in tenantkit.__all__ if f'id="tenantkit.{name}"' not in reference] == []
