"""`python -m spanwise`: the command line, for an environment that is not on the path."""

import os
import sys

from . import SpanwiseError, find_binary

try:
    os.execvp(find_binary(), ["spanwise", *sys.argv[1:]])
except (SpanwiseError, OSError) as error:
    sys.exit(f"error: cannot start spanwise: {error}")
