"""The processes that outlive Segue just long enough to end whatever it started (POSIX).

    Segue ─┬─ guard ─┬─ keeper ── program ── ...    `process.start`: a keeper for each program
           │         └─ keeper ── program ── ...
           └─ sweeper                               `process.adopt_strays`

The guard is a small Python that forks keepers. A keeper and the sweeper each hold a copy of the run's lock
and a line to Segue. The kernel closes that line however Segue dies; they then end their processes and exit,
and only that frees the lock.

This package also runs by itself, under `python -I -S`. So it imports only the standard library and, by relative
imports, its own modules. Every import delays the first command of a run.
"""
