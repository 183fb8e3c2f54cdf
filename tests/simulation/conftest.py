import os

import pytest

from backtrail.tools import secrets


@pytest.fixture(autouse=True)
def no_secrets(monkeypatch):
    """A secret's fingerprint is one more commit, which would give a seed another history."""
    for name in os.environ.keys() - secrets.environment_without_secrets().keys():
        monkeypatch.delenv(name)
    monkeypatch.setattr(secrets, "_registry", secrets._Registry())
