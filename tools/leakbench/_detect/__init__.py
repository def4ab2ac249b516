"""Judge the user's own code with the suite's meters.

    steps -> sampler (meters, pacing) -> decision (the judge) -> search -> result -> record

A `monitor` ties these together for one loop. `checking` drives one by calling a function,
`watching` from inside a loop, and `inside` from hooks in each Python process of an unchanged job.
`outside` is the command, which runs that job and accounts for all of its processes.
"""
