import os
import sys

# `python -m` puts the working folder first, where the user's files would replace our imports.
if sys.path[0] == os.getcwd():  # noqa: PTH109
    del sys.path[0]

from ._cli.app import main

main()
