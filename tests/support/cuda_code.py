"""What the compiler makes of an op for a GPU."""

import re
import subprocess
from importlib import metadata

from plans import func_of, on_gpu

from opkiln.aot.building.build import Job
from opkiln.aot.building.targets import these_gpus
from opkiln.codegen.explain.sizes import Sizes


def work_at(op, **sizes):
    """The steps that run, for contiguous arguments of these sizes."""
    plan = on_gpu(func_of(op))
    return [step for step, _ in Sizes(plan, sizes).work_in(plan.steps)]


def templates_at(op, **sizes):
    return [getattr(step, "template", step.label) for step in work_at(op, **sizes)]


def ptx_of(op, in_place=False):
    """Each PTX of each kernel, out of the artifact that a call would load."""
    job = Job(op.__name__, op.__opkiln_ir__(op.__name__), these_gpus(), in_place=in_place)
    return [text.decode() for text in re.findall(rb"\.version \d[^\0]*\.entry[^\0]*", job.build())]


def assert_assembles_with_no_spills(texts, folder):
    """A fallback, which follows the PTX for sm_80, is assembled for sm_75."""
    try:
        files = metadata.files("nvidia-cuda-nvcc")
        ptxas = next(file.locate() for file in files if file.name == "ptxas")
    except metadata.PackageNotFoundError:
        ptxas = "ptxas"
    assert texts
    for before, text in zip(["", *texts], texts, strict=False):
        (folder / "kernel.ptx").write_text(text)
        for number in [75] if ".target sm_80" in before else [80, 90, 120]:
            command = [ptxas, f"-arch=sm_{number}", "-v", "kernel.ptx", "-o", "kernel.cubin"]
            report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
            assert set(re.findall(r"(\d+) bytes spill", report.stderr)) == {"0"}, number
