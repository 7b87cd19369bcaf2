"""Turns a PTX file into a shared library. The driver runs this for each module not yet cached.

python -I -S translate.py KERNEL.ptx KERNEL.so LIBCUDA
python translate.py KERNEL.ptx    # prints the C
"""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
MAX_MESSAGE = 3000

# A kernel runs briefly, so compile time matters more than run time: hence -O0, on which directed
# rounding also relies. The driver brings libc and libm with it.
FLAGS = (
    "-std=gnu11 -O0 -w -pipe -fPIC -fwrapv -frounding-math -ffp-contract=off -fno-math-errno "
    "-fno-strict-aliasing -fno-stack-protector -fno-asynchronous-unwind-tables "
    "-fno-use-linker-plugin -shared -nostdlib"
)


def compile_c(source: str, library: str, driver: str) -> None:
    """Builds under another name first, since other processes may want the same library."""
    draft = f"{library}.{os.urandom(8).hex()}"
    with open(f"{draft}.c", "w") as file:
        file.write(source)
    command = ["cc", *FLAGS.split(), f"-I{HERE}/driver", f"{draft}.c", driver, "-lgcc", "-o", draft]
    with open(f"{draft}.log", "w+") as log:
        os.unlink(log.name)
        to_log = [(os.POSIX_SPAWN_DUP2, log.fileno(), 2)]
        _, status = os.waitpid(os.posix_spawnp("cc", command, os.environ, file_actions=to_log), 0)
        if status != 0:
            log.seek(0)
            sys.exit(f"cc failed on {draft}.c:\n{log.read()}"[:MAX_MESSAGE])
    os.unlink(f"{draft}.c")
    os.replace(draft, library)


def main(path: str, *outputs: str) -> None:
    sys.path.append(HERE)
    from ptx import PTXError, to_c

    with open(path, encoding="latin-1") as file:
        text = file.read()
    try:
        source = to_c(text)
    except PTXError as error:
        line = text.split("\n")[error.line - 1].strip()
        sys.exit(f"{error}\n  PTX line {error.line}: {line}\n  of {path}"[:MAX_MESSAGE])
    if outputs:
        compile_c(source, *outputs)
    else:
        print(source)


if __name__ == "__main__":
    main(*sys.argv[1:])
