"""Ways to read memory. `table` lists the meters, and `panel` reads those that a process has."""
