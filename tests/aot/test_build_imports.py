"""A build runs no more of a package than its ops need, and never less."""

import sys

import numpy as np
import pytest
from processes import output, python, write_module

import opkiln.pytensor as pt
from opkiln.aot.building.import_plan import plan_imports
from opkiln.aot.building.sources import read_op, read_source
from opkiln.aot.cli import main
from opkiln.aot.format.artifact import SUFFIX

SCALE = "\nscale = pt.op('f32[n]')(lambda x: x * GAIN)\n"
PLOTS = """
import logging
from collections import namedtuple
from dataclasses import dataclass
import absent_plotting
from .config import Base

logging.getLogger(__name__).addHandler(logging.NullHandler())
__all__ = ["show"]
__all__.append("Style")
Point = namedtuple("Point", "x y")

@dataclass
class Style(Base):
    width: int = 1

def show(x):
    absent_plotting.figure.size = 3

if __name__ == "__main__":
    show(1)
"""
FILES = {
    "__init__": "import absent_dependency\nfrom .plots import *\nfrom .kernels import scale",
    "config": "GAIN = 3\nTABLE = {}\nclass Base: pass\ndef register(f): TABLE[f] = 1",
    "plots": PLOTS,
}


def package(folder, imports="from .config import GAIN", **changes):
    write_module(folder / "gains/kernels.py", imports + SCALE)
    for name, text in (FILES | changes).items():
        (folder / f"gains/{name}.py").write_text(text)
    return folder / "gains/kernels.py"


@pytest.mark.parametrize(
    "imports",
    [
        "from .config import GAIN",
        "from . import config; GAIN = config.GAIN",
        "from gains.config import GAIN",
        "import gains.config as c; GAIN = c.GAIN",
    ],
)
def test_a_file_in_a_package_builds_without_the_rest(tmp_path, imports):
    assert main(["build", str(package(tmp_path, imports)), "-o", str(tmp_path / "out")]) == 0
    assert pt.load(tmp_path / f"out/kernels{SUFFIX}").scale(np.float32([2])) == 6
    assert "gains" not in sys.modules


def test_a_module_by_its_name(tmp_path):
    package(tmp_path)
    code = "from opkiln.aot.building.sources import *; print(read_source('gains.kernels').name)"
    assert python(code, cwd=tmp_path) == "gains.kernels"


def test_a_file_in_folders_that_have_no_init(tmp_path):
    write_module(tmp_path / "outer/factor.py", "GAIN = 2")
    file = write_module(tmp_path / "outer/inner/k.py", "from ..factor import GAIN" + SCALE)
    assert [func.name for func in read_op(f"{file}:scale")] == ["scale"]


def test_a_wheel_built_without_the_rest_matches_with_it(tmp_path):
    package(tmp_path / "tree")
    (tmp_path / "pyproject.toml").write_text('[tool.opkiln]\nmodules = ["gains.kernels"]')
    plugin = ("-m", "opkiln.aot.plugins.prebuild")
    output(sys.executable, *plugin, "pyproject.toml", "tree", cwd=tmp_path)
    for name in ("absent_dependency", "absent_plotting"):
        (tmp_path / f"tree/{name}.py").touch()
    code = "from gains.kernels import scale; print(scale(np.float32([2])))"
    bare = {"OPKILN_JIT": 0, "OPKILN_CACHE_DIR": tmp_path / "empty"}
    assert python(code, cwd=tmp_path / "tree", **bare) == "[6.]"


@pytest.mark.parametrize(
    "effect",
    [
        "from . import config\nconfig.GAIN = 5",
        "from .config import TABLE\nTABLE['gain'] = 5",
        "from .config import TABLE\nTABLE |= {'gain': 5}",
        "from .config import TABLE as t\nu = t\nold = u.__setitem__('gain', 5)",
        "from .config import *\n@register\ndef f(): pass",
        "from .config import register\n@register\nclass C: pass",
        "from .hooked import Base\nclass C(Base): pass",
        "import pkgutil\n__path__ = pkgutil.extend_path(__path__, __name__)",
        "def set_up(): ...\ndone = set_up()",
        "import os\nos.environ['GAIN'] = '5'",
        "import os\nold = os.environ.setdefault('GAIN', '5')",
        "import sys\ntry:\n    sys.path.insert(0, 'vendored')\nfinally:\n    pass",
        "import importlib\nplugin = importlib.import_module('gains.other')",
    ],
)
@pytest.mark.parametrize("where", ["__init__", "plots"])
def test_a_package_that_may_change_what_ops_read_is_run(tmp_path, effect, where):
    package(tmp_path, hooked="class Base:\n    def __init_subclass__(cls): ...", **{where: effect})
    plan = plan_imports(tmp_path, ["gains.kernels"])
    assert not plan.unrun
    assert "may change what the ops read" in plan.reasons[0]


@pytest.mark.parametrize(
    ("imports", "init"),
    [
        ("from . import GAIN", "GAIN = 5"),
        ("import gains; GAIN = gains.GAIN", "GAIN = 5"),
        ("GAIN = sys.modules[__package__].GAIN", "GAIN = 5"),
        ("from . import config as GAIN", "from .plots import config"),
        ("from . import config as GAIN", "from .plots import *"),
        ("from .config import GAIN", "from . import config\nconfig.GAIN = 5"),
    ],
)
def test_the_op_sees_what_it_would_at_run_time(tmp_path, imports, init):
    imports = f"from .plots import config as _\n{imports}\nassert GAIN == 5"
    init += "\nfrom .kernels import scale"
    assert read_source(str(package(tmp_path, imports, __init__=init, plots="config = 5"))).funcs


def test_a_missing_requirement_says_why_the_package_ran(tmp_path):
    file = package(tmp_path, "from . import GAIN")
    with pytest.raises(ModuleNotFoundError, match=r"as gains\.kernels uses the package gains"):
        read_source(str(file))


def test_a_package_with_the_name_of_another_module(tmp_path):
    file = write_module(tmp_path / "os/k.py", "from .config import GAIN" + SCALE)
    with pytest.raises(ValueError, match="another module has the name 'os'"):
        read_source(str(file))


def test_what_an_op_read_while_it_ran_at_import_is_checked(tmp_path):
    source = """
    class Settings: ...
    SETTINGS, KEY = Settings(), "gain"
    vars(SETTINGS)[KEY] = 2.0
    scale = pt.op("f64[n]")(lambda x: x * getattr(SETTINGS, KEY))
    if "WARM_UP" in os.environ:
        scale(np.ones(1))
    """
    write_module(tmp_path / "tree/warm.py", source)
    (tmp_path / "pyproject.toml").write_text('[tool.opkiln]\nmodules = ["warm"]')
    plugin = ("-m", "opkiln.aot.plugins.prebuild")
    output(sys.executable, *plugin, "pyproject.toml", "tree", cwd=tmp_path, WARM_UP=1)
    code = "import warm; warm.SETTINGS.gain = 3.0; print(warm.scale(np.ones(1)))"
    assert python(code, cwd=tmp_path / "tree") == "[3.]"
