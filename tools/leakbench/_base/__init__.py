"""What every other layer needs: errors, files, sizes, text, child processes and git."""
