import os
import subprocess
import sys

from . import variables

sys.exit(subprocess.call(sys.argv[1:], env=os.environ | variables()))
