"""Makes a failing program smaller for as long as it still fails."""

from dataclasses import replace


def shrunk(program, fails, attempts):
    """After a success it goes on from the same place, as what came before is likely needed."""
    place = 0
    while True:
        candidates = [*enumerate(x.pruned() for x in _simpler(program))]
        for n, smaller in candidates[place:] + candidates[:place]:
            if smaller != program:
                if (attempts := attempts - 1) < 0:
                    return program
                if fails(smaller):
                    program, place = smaller, n if len(program.worlds) == 1 else 0
                    break
        else:
            return program


def _simpler(program):
    """Candidates, with the boldest first."""
    if len(program.worlds) > 1:
        yield from (replace(program, worlds=[world]) for world in program.worlds)
        return
    yield from program.simpler()
    (world,) = program.worlds
    if world.wild:
        yield replace(program, worlds=[world._replace(wild=False)])
    used = {n for _, shape in program.types.values() for n in shape}
    for symbol in sorted(used & world.sizes.keys()):
        size = world.sizes[symbol]
        for smaller in dict.fromkeys(n for n in (2, size // 2, size - 1) if 1 < n < size):
            yield replace(program, worlds=[world._replace(sizes=world.sizes | {symbol: smaller})])
