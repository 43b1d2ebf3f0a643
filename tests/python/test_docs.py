"""The examples in the manual run, and its generated parts are current."""

import re
import runpy
import textwrap

import pytest
from samples import ROOT

import tilewright as tw

PAGES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if path.exists()]


def blocks(page, language):
    """The page's blocks of that language, each preceded by blank lines up to its own."""
    text = page.read_text()
    pattern = rf"^ *```{language}\n(.*?)^ *```$"
    for match in re.finditer(pattern, text, re.MULTILINE | re.DOTALL):
        yield "\n" * text.count("\n", 0, match.start(1)) + textwrap.dedent(match[1])


def pages_with(language):
    pages = [page for page in PAGES if any(blocks(page, language))]
    if language == "python":
        pages.remove(ROOT / "docs/pytorch.md")  # `tests/pytorch` runs it.
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "workloads").symlink_to(ROOT / "workloads")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code in blocks(page, "python"):
        exec(compile(code, page, "exec"), namespace)


@pages_with("tw")
def test_kernel_examples_compile(page):
    for text in blocks(page, "tw"):
        kernels = re.split(r"^kernel ", re.sub(r"#.*", "", text), flags=re.MULTILINE)[1:]
        assert kernels
        for kernel in kernels:
            name = re.match(r"\w+", kernel)[0]
            types = dict.fromkeys(re.findall(r"(\w+): (?:float|number)", kernel), "f32")
            leading_axes = 2 if "..." in kernel else None
            plain = tw.specialize(text, kernel=name, types=types, leading_axes=leading_axes)
            signature = plain[plain.index("\nkernel ") : plain.index("{")]
            sizes = dict.fromkeys(re.findall(r"\b[A-Z]\w*", signature), 8)
            for size in re.findall(r"(\w+) *=", signature):
                sizes.pop(size, None)
            assert "tw_run" in tw.compile(plain, sizes=sizes).source("llvm")


def test_the_cpp_example_is_the_file_that_is_built():
    [shown] = blocks(ROOT / "docs/cpp.md", "cpp")
    assert shown.strip() == (ROOT / "examples/matmul.cc").read_text().strip()


def test_generated_files_are_current():
    generated = runpy.run_path(ROOT / "scripts/generate.py")["generated_files"]()
    for path, text in generated.items():
        assert path.read_text() == text, "run ./dev python scripts/generate.py"
