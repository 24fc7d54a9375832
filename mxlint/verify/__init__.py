"""`mxlint verify` and `mxlint compare`: runs the user's program with and without each change.

`verification.py` and `comparison.py` are the entry points, and `results.py` is what they return.
`trial.py` takes one change through evidence and timing. Each stage imports only those above it:

    launch/     starts a program, with `probe/` inside it and `isolation/` around it
    rehearsal/  runs it untimed, with its long loops cut
    evidence/   decides whether two rehearsals gave the same results
    timing/     times two programs against each other
    search/     chooses which fixes to try, and keeps those that gain
"""
