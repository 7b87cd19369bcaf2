"""The native runtime, `libopkiln`: an abi3 extension module, generated as the kernels are.

`aot/libopkiln.pyi` describes it from Python's side.
"""
