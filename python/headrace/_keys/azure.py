"""Tokens for Azure Blob Storage, from azure-identity."""

from __future__ import annotations

import os
import re
from typing import Any

from headrace._keys import CannotLookError, Keys, running

_SCOPE = "https://storage.azure.com/.default"

# How the members of DefaultAzureCredential say that they are not set up.
_NOT_SET_UP = re.compile("unavailable|not (be )?found|not installed|requires the", re.IGNORECASE)


def token_of(credential: Any) -> Keys:
    """Takes a TokenCredential, or a credential that has only get_token_info."""
    running.silence("azure")
    running.silence("msal")
    token = (getattr(credential, "get_token", None) or credential.get_token_info)(_SCOPE)
    return Keys(session_token=token.token, expires_at=token.expires_on)


def _cause_of(message: str) -> str:
    """The chain's message has a line for each member, and is too long to show."""
    attempts = [line.strip() for line in message.splitlines() if line.startswith("\t")]
    causes = [line for line in attempts if not _NOT_SET_UP.search(line)] if attempts else [message]
    return causes[-1] if causes else "DefaultAzureCredential finds no identity"


def fetch(_account: str | None) -> Keys | None:
    """A token of the service principal in adlfs's variables, or else of the default chain."""
    try:
        from azure.core.exceptions import ClientAuthenticationError
        from azure.identity import ClientSecretCredential, DefaultAzureCredential
    except ImportError:
        raise CannotLookError("azure-identity is missing; pip install 'headrace[azure]'") from None
    tenant, client, secret = (
        os.environ.get(f"AZURE_STORAGE_{name}", "")
        for name in ("TENANT_ID", "CLIENT_ID", "CLIENT_SECRET")
    )
    try:
        with (
            ClientSecretCredential(tenant, client, secret) if secret else DefaultAzureCredential()
        ) as credential:
            return token_of(credential)
    except ClientAuthenticationError as error:
        raise CannotLookError(_cause_of(str(error))) from None
