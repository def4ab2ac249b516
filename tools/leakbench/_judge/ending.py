"""How a loop ended, which is evidence too."""

from typing import Literal

# `running` in a stored record means that the job was killed, or is still going.
Ending = Literal["running", "finished", "error", "signal", "out_of_memory"]
