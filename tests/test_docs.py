"""The examples in the manual and in the docstrings run, and the manual's links resolve."""

import doctest
import importlib
import re
from pathlib import Path

import nibabel
import numpy as np
import pytest

import napari_hosvd as nh

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in sorted(ROOT.glob("src/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


def list_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def scan_image():
    brain = nh.load_sample("icbm152").data[::3, ::3, ::3]
    return nibabel.Nifti1Image(np.transpose(nh.add_noise(brain, level=0.1)), np.diag([3, 3, 3, 1]))


@pytest.fixture
def create_namespace(scan_image, tmp_path, monkeypatch, request):
    """Change to a directory with t1.nii.gz, and return a factory of the globals for some code."""
    monkeypatch.chdir(tmp_path)
    nibabel.save(scan_image, "t1.nii.gz")

    def create_globals(code):
        if not re.search(r"\bviewer\b", code):
            return {}
        return {"viewer": request.getfixturevalue("make_napari_viewer")()}

    return create_globals


@pytest.mark.parametrize("page", [p for p in PAGES if list_examples(p)], ids=lambda p: p.name)
def test_page_examples_run_and_keep_their_input(page, create_namespace):
    code, original = "\n".join(list_examples(page)), Path("t1.nii.gz").read_bytes()
    exec(compile(code, page.name, "exec"), create_namespace(code))
    assert Path("t1.nii.gz").read_bytes() == original


@pytest.mark.parametrize("module_name", MODULES_WITH_EXAMPLES)
def test_docstring_examples(module_name, create_namespace):
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(importlib.import_module(module_name)):
        code = "".join(example.source for example in test.examples)
        test.globs.update(create_namespace(code), np=np, nh=nh)
        runner.run(test)
    failure_count, example_count = runner.summarize(verbose=False)
    assert (failure_count, example_count > 0) == (0, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in list_anchors(target), f"{file}#{anchor}"


@pytest.mark.parametrize("name", nh.__all__)
def test_public_name_exists_and_is_documented(name):
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert getattr(nh, name).__doc__
    assert f"`{name}" in page or f"nh.{name}" in page
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert name == "__version__" or f"::: napari_hosvd.{name}\n" in reference
