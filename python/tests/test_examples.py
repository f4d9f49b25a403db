"""The examples and the manual, over the project that `spanwise demo --serve` makes."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
import spanwise

PYTHON = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    folder = tmp_path_factory.mktemp("examples")
    with subprocess.Popen([spanwise.find_binary(), "demo", "--serve"], cwd=folder, stdout=subprocess.PIPE) as demo:
        try:
            assert any(b"The API stays up" in line for line in demo.stdout or ())
            yield folder
        finally:
            demo.kill()


@pytest.mark.parametrize(
    ("name", "expected"),
    [("repair.py", "orders: built [], unchanged ['2025-02-14']"), ("query.py", "22542 orders in all")],
)
def test_example(folder: Path, name: str, expected: str) -> None:
    assert expected in subprocess.check_output([sys.executable, PYTHON / "examples" / name], cwd=folder, text=True)


def test_manual(folder: Path) -> None:
    blocks = re.findall(r"```python\n(.*?)```", (PYTHON.parent / "docs/python.md").read_text(), re.DOTALL)
    assert blocks
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], cwd=folder, check=True)
