import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    return Figure(figsize=(4, 3), dpi=40).subplots()
