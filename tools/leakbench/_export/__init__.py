"""A scenario as one script that needs no leakbench."""
