"""The fuzzer's programs in ordinary Python: loops, branches, jumps, helpers, lists and writes.

| module        | its job                                                             |
|---------------|---------------------------------------------------------------------|
| `program`     | A program, its calls, and their comparison with the plain function. |
| `audit`       | Declines a call whose answer the liberties leave open.              |
| `reducing`    | Smaller programs, for the shrinker.                                 |
| `drafts`      | A seed's program and its worlds.                                    |
| `scopes`      | What may be read and written at a point of a program.               |
| `expressions` | Numbers, conditions and arrays, each of a known type.               |
| `statements`  | Assignments, control flow, helpers, lists and sizes that change.    |
| `nests`       | Loops whose steps are independent, or nearly so.                    |
| `patterns`    | Stencils, contractions, histograms and the like.                    |
"""
