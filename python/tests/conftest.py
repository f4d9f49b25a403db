from collections.abc import Iterator
from pathlib import Path

import pytest
import spanwise
from shop import Shop


@pytest.fixture
def shop(tmp_path: Path) -> Iterator[Shop]:
    with Shop(tmp_path / "donuts") as shop:
        yield shop
        shop.shutdown()


@pytest.fixture
def project(shop: Shop) -> spanwise.Project:
    return spanwise.Project(shop.dir, now="2025-02-15")
