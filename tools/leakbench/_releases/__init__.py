"""A package's releases as the axis: runs across them, and bisection."""
