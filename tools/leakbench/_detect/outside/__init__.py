"""The `leakbench watch` command. It stays outside the job, and accounts for every process of it."""
