"""From LLVM IR to a loaded shared object. Loading imports none of the compiler."""

VERSION = "0.1.0"
