import pytest
import torch


@pytest.fixture(autouse=True)
def _fresh_start():
    """No test finds the graphs of another, or depends on its random numbers."""
    torch.compiler.reset()
    torch.manual_seed(0)
