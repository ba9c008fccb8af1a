import pytest

from harness import Torch


@pytest.fixture(params=["newest", "oldest"])
def torch(request):
    return Torch(request.param)


@pytest.fixture
def newest():
    return Torch("newest")


@pytest.fixture
def oldest():
    return Torch("oldest")
