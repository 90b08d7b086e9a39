import pytest


@pytest.fixture(autouse=True)
def own_hub(hub):
    """No test here reaches the real Hub, or the user's models."""
