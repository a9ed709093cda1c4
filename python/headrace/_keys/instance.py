"""An EC2 instance's role and region. Off EC2 a look takes seconds, so a miss is remembered."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

from botocore.credentials import InstanceMetadataProvider
from botocore.utils import IMDSRegionProvider, InstanceMetadataFetcher, resolve_imds_endpoint_mode

# All by the metadata service's URL.
_with_role: set[str] = set()
_without_role: set[str] = set()
_regions: dict[str, str | None] = {}


class _Fetcher(InstanceMetadataFetcher):  # type: ignore[misc]
    """botocore's own does not tell a role that fails from none."""

    has_token = False
    may_have_role = False

    def _fetch_metadata_token(self) -> Any:
        token = super()._fetch_metadata_token()
        # A service that gives a token is EC2's, so its silence does not show that there is no role.
        self.has_token = self.may_have_role = token is not None
        return token

    def _needs_retry_for_role_name(self, response: Any) -> Any:
        # Proxies and other clouds answer at that address too, with anything.
        is_named = response.status_code == 200 and re.fullmatch(
            rb"[\w+=,.@-]+\s*", response.content
        )
        self.may_have_role = bool(is_named) or (self.has_token and response.status_code >= 429)
        return super()._needs_retry_for_role_name(response)


def _new_fetcher(session: Any) -> _Fetcher | None:
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        return None
    setting = session.get_config_variable
    return _Fetcher(
        timeout=setting("metadata_service_timeout"),
        num_attempts=setting("metadata_service_num_attempts"),
        user_agent=session.user_agent(),
        config={
            "ec2_metadata_service_endpoint": setting("ec2_metadata_service_endpoint"),
            "ec2_metadata_service_endpoint_mode": resolve_imds_endpoint_mode(session),
            "ec2_metadata_v1_disabled": setting("ec2_metadata_v1_disabled"),
        },
    )


def credentials(session: Any) -> Any:
    """None if there is no role."""
    fetcher = _new_fetcher(session)
    if fetcher is None or fetcher.get_base_url() in _without_role:
        return None
    url = fetcher.get_base_url()
    with contextlib.suppress(Exception):
        if found := InstanceMetadataProvider(fetcher).load():
            _with_role.add(url)
            return found
    if fetcher.may_have_role or url in _with_role:
        raise PermissionError("the instance's metadata service gives no keys for its role")
    _without_role.add(url)
    return None


def region(session: Any) -> str | None:
    fetcher = _new_fetcher(session)
    if fetcher is None:
        return None
    url = fetcher.get_base_url()
    if url not in _regions:
        found = None
        with contextlib.suppress(Exception):
            found = IMDSRegionProvider(session).provide()
        # A Local Zone's name goes on after its region's.
        name = re.match(r"[a-z]+(-[a-z]+)+-\d+", found or "")
        _regions[url] = name[0] if name else None
    return _regions[url]
