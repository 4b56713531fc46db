import pytest
from support import boxes, lockrun


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def remove_boxes():
    yield
    for box in boxes():
        lockrun("box", "rm", "-f", box["name"])
