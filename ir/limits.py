"""How big a program may be. Each limit is far above real use, and is checked before the work."""

#: Operations in one function, those in its loops included.
MAX_OPERATIONS = 100_000
#: Loops within loops.
MAX_NESTING = 16
#: The results of one operation: so the states of a loop, together with what it stacks.
MAX_RESULTS = 1024
#: The bytes of all the constants of one function.
MAX_CONSTANT_BYTES = 1 << 34
#: The characters of one IR text, in which a constant takes two for each byte.
MAX_TEXT = 1 << 36
#: The characters of one size as it is printed, and the calls within calls in it.
MAX_SIZE_TEXT, MAX_SIZE_DEPTH = 10_000, 48
#: Brackets within brackets in IR text. It holds all of the above, and a constant of 64 axes.
MAX_BRACKETS = 128


def check_operations(count: int) -> None:
    if count > MAX_OPERATIONS:
        raise ValueError(
            f"a function has at most {MAX_OPERATIONS:,} operations; a loop is unrolled if it goes "
            "through an iterator, changes a Python object or needs its counter's value"
        )


def check_constant_bytes(count: int) -> None:
    if count > MAX_CONSTANT_BYTES:
        raise ValueError(
            f"the constants of a function may take {MAX_CONSTANT_BYTES:,} bytes, and these take "
            f"{count:,}; pass big tensors as arguments"
        )
