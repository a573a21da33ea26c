"""A fixture that saves anything as PyTorch does."""

import pytest
import torch


@pytest.fixture
def save(tmp_path):
    def write(content, **options):
        torch.save(content, tmp_path / "weights.pth", **options)
        return tmp_path / "weights.pth"

    return write
