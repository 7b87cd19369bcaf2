"""Bundles opkiln's artifacts, and those of the packages that use it, which nothing imports."""

from importlib import metadata

datas = [
    (str(file.locate()), str(file.parent))
    for package in metadata.distributions()
    for file in package.files or ()
    if file.name.endswith((".opkiln.so", ".opkiln.dll"))
]
hiddenimports = ["opkiln.aot.libopkiln"]
# A frozen application cannot start a compiling subprocess.
excludedimports = ["llvmlite", "numba", "cuda"]
