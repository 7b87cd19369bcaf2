"""The processors and operating systems that we generate code for."""

from __future__ import annotations

from typing import NamedTuple


class System(NamedTuple):
    name: str
    triple: str
    #: The LLVM processor that all machines of this kind can run.
    baseline: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_linux(self) -> bool:
        return "linux" in self.triple


X86_64_LINUX = System("x86_64-linux", "x86_64-unknown-linux-gnu", "x86-64")
SYSTEMS = {
    system.name: system
    for system in (
        X86_64_LINUX,
        System("aarch64-linux", "aarch64-unknown-linux-gnu", "generic"),
        System("arm64-macos", "arm64-apple-macosx11.0.0", "apple-m1"),
    )
}
