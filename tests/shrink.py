"""Makes a failing chain smaller for as long as it still fails."""

from dataclasses import replace

from chains import names_in


def shrunk(chain, fails, attempts=150):
    while True:
        for smaller in map(_pruned, _simpler(chain)):
            if smaller != chain:
                if (attempts := attempts - 1) < 0:
                    return chain
                if fails(smaller):
                    chain = smaller
                    break
        else:
            return chain


def _simpler(chain):
    """Candidates, with the boldest first."""
    if len(chain.worlds) > 1:
        yield from (replace(chain, worlds=[world]) for world in chain.worlds)
        return
    (world,), names = chain.worlds, [line.partition(" ")[0] for line in chain.lines]
    for n, name in enumerate(names):
        yield replace(chain, lines=chain.lines[: n + 1], results=[name])
    for n in range(len(chain.results)) if len(chain.results) > 1 else ():
        yield replace(chain, results=chain.results[:n] + chain.results[n + 1 :])
    for n, name in enumerate(names):  # One of a line's operands takes its place.
        for operand in dict.fromkeys(names_in(chain.lines[n])):
            if operand != name:
                lines = [line.replace(name, operand) for line in chain.lines[n + 1 :]]
                results = [operand if x == name else x for x in chain.results]
                yield replace(chain, lines=chain.lines[:n] + lines, results=results)
    if world.wild:
        yield replace(chain, worlds=[world._replace(wild=False)])
    used = {n for _, shape in chain.types.values() for n in shape}
    for symbol in sorted(used & world.sizes.keys()):
        size = world.sizes[symbol]
        for smaller in dict.fromkeys(n for n in (2, size // 2, size - 1) if 1 < n < size):
            yield replace(chain, worlds=[world._replace(sizes=world.sizes | {symbol: smaller})])


def _pruned(chain):
    """Without the lines that no result needs, unless the last, which may be there to raise."""
    needed, lines = {*chain.results}, []
    for line in reversed(chain.lines):
        if line.partition(" ")[0] in needed or not lines:
            needed.update(names_in(line))
            lines.insert(0, line)
    return replace(chain, lines=lines)
