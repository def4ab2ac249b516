"""The pytest plugin: a step is one run of a test."""
