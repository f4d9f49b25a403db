import os
import sysconfig
from pathlib import Path

from ._errors import SpanwiseError


def find_binary() -> str:
    """$SPANWISE_BINARY, or the binary that was installed with this package.

    The path is not searched: it may lack this environment, or hold another version.
    """
    if chosen := os.environ.get("SPANWISE_BINARY"):
        return chosen
    packages = Path(__file__).parent.parent
    folders = [
        packages / "bin",  # pip install --target
        packages.parent.parent.parent / "bin",  # a virtual environment, --user or --prefix
        Path(sysconfig.get_path("scripts")),  # an editable install
    ]
    for folder in folders:
        if (folder / "spanwise").is_file():
            return str(folder / "spanwise")
    raise SpanwiseError("the spanwise binary is missing\n  hint: install the wheel again, or set SPANWISE_BINARY")
