import pytest


@pytest.fixture(autouse=True)
def one_history_for_each_seed(no_secrets):
    pass
