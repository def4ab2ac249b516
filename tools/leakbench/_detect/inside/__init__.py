"""Inside each Python process of a job under `leakbench watch`: it explains its own memory."""
