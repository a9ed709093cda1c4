"""Tokens for Google Cloud Storage, from google-auth."""

from __future__ import annotations

import datetime
import os
import warnings
from pathlib import Path
from typing import Any

from headrace._keys import CannotLookError, Keys, running

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_PRODUCT_NAME = Path("/sys/class/dmi/id/product_name")

# The starts of the variables that name a metadata server, or one of Google's serverless platforms.
_SIGNS_OF_GOOGLE = ("GCE_METADATA_", "K_SERVICE", "CLOUD_RUN_", "FUNCTION_TARGET", "GAE_")


def _find_file() -> str | None:
    if named := os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        return named
    try:
        folder = Path(os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud")
        path = folder / "application_default_credentials.json"
        return str(path) if path.is_file() else None
    except (OSError, RuntimeError):
        # A container's user may have no home, or one that it cannot enter.
        return None


def _may_have_metadata_server() -> bool:
    """Anywhere else, google-auth waits some ten seconds for one."""
    if any(name.startswith(_SIGNS_OF_GOOGLE) for name in os.environ):
        return True
    try:
        return _PRODUCT_NAME.read_bytes().startswith(b"Google")
    except OSError:
        # A sandboxed pod cannot see its machine.
        return "KUBERNETES_SERVICE_HOST" in os.environ


class TokenSource:
    """Gives the token of a google.auth credentials object, and a new one at each later call."""

    def __init__(self, credentials: Any) -> None:
        if getattr(credentials, "requires_scopes", False):
            credentials = credentials.with_scopes(_SCOPES)
        self._credentials = credentials
        self._last_token: str | None = None

    def __call__(self) -> Keys:
        credentials = self._credentials
        if not credentials.valid or (credentials.token and credentials.token == self._last_token):
            self._refresh()
        token = self._last_token = credentials.token
        expiry = credentials.expiry
        if expiry is not None and expiry.tzinfo is None:
            expiry = expiry.replace(tzinfo=datetime.UTC)
        return Keys(
            session_token=token.decode() if isinstance(token, bytes) else token,
            expires_at=None if expiry is None else expiry.timestamp(),
            region=getattr(credentials, "quota_project_id", None),
        )

    def _refresh(self) -> None:
        from google.auth.exceptions import RefreshError
        from google.auth.transport.requests import Request

        running.silence("google")
        try:
            self._credentials.refresh(Request())
        except RefreshError:
            # Credentials that are just a token have no way to get another.
            if not self._credentials.valid:
                raise


def _load(path: str | None) -> Any:
    """It gives no scopes, with which google-auth would ask a server for a workload's project."""
    import google.auth

    if path is None:
        return google.auth.default()[0]
    # For gcloud's own file, default() would run gcloud for a second, to find an unneeded project.
    load: Any = google.auth.load_credentials_from_file
    with warnings.catch_warnings():
        # It warns of files from strangers. This is the user's own, as default() assumes too.
        warnings.simplefilter("ignore", DeprecationWarning)
        return load(path)[0]


def fetch(_name: str | None) -> Keys | None:
    """A token of the application default credentials."""
    path = _find_file()
    if path is None and not _may_have_metadata_server():
        return None
    if path is not None and path.lstrip().startswith("{"):
        # google-auth would show the key, as the name of a missing file.
        raise ValueError("GOOGLE_APPLICATION_CREDENTIALS must hold a file's path, not its text")
    try:
        import google.auth
        import google.auth.transport.requests
    except ImportError:
        raise CannotLookError("google-auth is missing; pip install 'headrace[gcs]'") from None
    running.silence("google")
    try:
        return TokenSource(_load(path))()
    except google.auth.exceptions.GoogleAuthError as error:
        cause = f"google-auth: {error.args[0] if error.args else type(error).__name__}"
        # A machine without a service account can still read what is public.
        raise (PermissionError if path else CannotLookError)(cause) from None
