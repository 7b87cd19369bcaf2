"""The code in the README and the docs runs, their links lead somewhere, and their lists hold."""

import re
import subprocess
import sys

import pytest
from folders import ROOT
from processes import output

from opkiln.pytensor.from_numpy import dispatch

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
#: By `test_loop_examples` and `test_parallel`.
RUN_ELSEWHERE = ["loops.md", "parallel.md"]
REFERENCE = (ROOT / "docs/reference.md").read_text()


def code_of(page):
    return "\n\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text()))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if code_of(page) and page.name not in RUN_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_a_page_runs_as_one_script(page, tmp_path, request):
    (tmp_path / "page.py").write_text(code := code_of(page))
    emulator = request.getfixturevalue("cuda") if '.to("cuda' in code else None
    run = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=emulator and emulator.environment(),
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr


def test_the_sample_explanation_is_what_its_code_prints(tmp_path):
    page = (ROOT / "docs/explain.md").read_text()
    code, sample = re.findall(r"(?ms)^```\w+\n(.*?)^```", page)[:2]
    (tmp_path / "example.py").write_text(code)
    printed = output(sys.executable, "example.py", cwd=tmp_path, OPKILN_NUM_THREADS=2)
    assert printed == sample.strip()


@pytest.mark.parametrize("stage", ["tensor", "kernel", "llvm", "assembly", "cuda"])
def test_the_worked_example_is_what_the_compiler_prints(stage):
    page = (ROOT / "docs/architecture.md").read_text()
    (listing,) = re.findall(rf"(?ms)^```\w+ {stage}\n(.*?)^```", page)
    exec(code_of(ROOT / "docs/architecture.md").partition("for stage")[0], scope := {})
    printed = iter(scope["shift"].explain(stage, target="x86-64-v3").splitlines())
    for line in listing.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        assert any(re.fullmatch(pattern, " ".join(x.split())) for x in printed), line


def test_the_files_that_the_docs_name_exist():
    folders = ("ir", "codegen", "aot", "pytensor", "tests", "tools", "benchmarks")
    files = [x.as_posix() for name in folders for x in (ROOT / name).rglob("*.py")]
    for name in re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text()):
        assert any(file.endswith(f"/{name}") for file in files), name


def test_links():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            path = page.parent / (file or page.name)
            assert path.exists(), f"{page.name}: {file}"
            text = path.read_text().lower() if anchor else ""
            headings = (re.sub(r"[^\w -]", "", h) for h in re.findall(r"(?m)^#+ (.*)", text))
            anchors = [heading.replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, f"{page.name}: {file}#{anchor}"


def test_the_reference_lists_the_numpy_functions_that_trace():
    table = REFERENCE.partition("## NumPy inside an op")[2].partition("\n- ")[0]
    listed = " ".join(re.findall(r"\| `(.*)` \|", table)).split()
    assert sorted(listed) == sorted(dispatch.FUNCTIONS)
