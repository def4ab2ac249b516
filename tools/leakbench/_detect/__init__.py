"""Judge the user's own code with the suite's meters.

    steps -> sampler (meters, pacing) -> decision (the judge) -> search -> result -> record

A `monitor` ties these together for one loop. `checking` drives one by calling a function,
`watching` from inside a loop, and `script` from hooks in an unchanged program.
"""
