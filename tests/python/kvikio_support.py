"""What the tests of the KvikIO front end share."""

import os

import pytest

from headrace.compat.kvikio import _settings

DUMMY_KEYS = {
    "aws_region_name": "eu-north-1",
    "aws_access_key_id": "dummy-id",
    "aws_secret_access_key": "dummy-secret",
}
DUMMY_VARIABLES = {
    "AWS_DEFAULT_REGION": "eu-west-3",
    "AWS_ACCESS_KEY_ID": "variable-id",
    "AWS_SECRET_ACCESS_KEY": "variable-secret",
}


@pytest.fixture(autouse=True)
def untouched(monkeypatch):
    """No setting is touched, and the variables will be read again at the next use."""
    for name in list(os.environ):
        if name.startswith("KVIKIO_"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(_settings, "_current", None)


def set_variables(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
