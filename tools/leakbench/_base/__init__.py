"""What every other layer needs: errors, files, sizes, text, child processes and git."""

__version__ = "0.1.0"
