"""The README's example runs, and the docs' links lead somewhere."""

import re

import numpy as np
from wheels import ROOT


def test_the_example():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(code, names := {})
    np.testing.assert_allclose(names["y"], np.ones((64, 768), np.float32), rtol=1e-6, strict=True)


def test_links():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([\w./]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / (file or page.name)).read_text().lower()
            headings = [re.sub(r"[^\w ]", "", h).split() for h in re.findall(r"(?m)^#+ (.*)", text)]
            assert not anchor or anchor.split("-") in headings, f"{page.name}: {file}#{anchor}"
