"""S3's keys, from botocore as the AWS command line sets it up."""

from __future__ import annotations

import os
from typing import Any, NoReturn

from headrace._keys import CannotLookError, Keys, running

try:
    import botocore.session
    from botocore.config import Config
    from botocore.credentials import create_credential_resolver
    from botocore.exceptions import SSOTokenLoadError
    from botocore.parsers import ResponseParserError
    from botocore.utils import JSONFileCache

    from headrace._keys import instance
except Exception as error:
    # One that is broken, as by another version of pyOpenSSL, must not shut off public buckets.
    raise CannotLookError(f"install botocore, whose import fails: {error}") from error

running.silence("botocore")


class _CommandLinesCache:
    """The roles' keys that `aws` has kept. Nothing is added, so none of ours reach the disk."""

    def __init__(self) -> None:
        # Path's own method fails for a container's user who has no home.
        self._files = JSONFileCache(os.path.expanduser("~/.aws/cli/cache"))  # noqa: PTH111
        self._entries: dict[str, Any] = {}

    def __contains__(self, name: str) -> bool:
        try:
            self._entries[name] = self._files[name]
            return "Expiration" in self._entries[name]["Credentials"]
        except (KeyError, TypeError):
            return False

    def __getitem__(self, name: str) -> Any:
        return self._entries[name]

    def __setitem__(self, name: str, entry: object) -> None:
        pass


def _refuse_to_prompt(_prompt: str) -> NoReturn:
    raise PermissionError(
        "the role needs an MFA code. Give it to `aws sts get-caller-identity` with that profile, "
        "whose keys are then used"
    )


def _override(session: Any, setting: str, value: str | None) -> None:
    """The session's own method would ignore None, and make a profile shut out the variables."""
    session.get_component("config_store").set_config_variable(setting, value)


def _new_session(name: str | None, region: str | None) -> Any:
    """One for each fetch, so that a renewal reads the files again and no lock outlives a fork."""
    session = botocore.session.Session(profile=name)
    # botocore would prefer AWS_DEFAULT_PROFILE, and take an empty variable for a name.
    chosen = os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE") or None
    _override(session, "profile", name or chosen)
    _override(session, "region", region)
    # Its own limits would outlast remote_timeout, which would then hide the cause.
    attempts = session.get_config_variable("max_attempts") or 3
    session.set_default_client_config(
        Config(connect_timeout=5, read_timeout=8, retries={"total_max_attempts": attempts})
    )
    return session


def _find_credentials(session: Any) -> Any:
    resolver = create_credential_resolver(session, cache=_CommandLinesCache())
    # This thread has no right to the terminal, and nobody may be there.
    resolver.get_provider("assume-role")._prompter = _refuse_to_prompt
    resolver.remove("iam-role")
    return resolver.load_credentials() or instance.credentials(session)


def _fetch(name: str | None, region: str | None) -> Keys | None:
    session = _new_session(name, region)
    credentials = _find_credentials(session)
    if credentials is None:
        return None
    # A role is assumed only in the next step, at that region's STS.
    region = region or instance.region(session)
    _override(session, "region", region)
    keys = credentials.get_frozen_credentials()
    expiry = getattr(credentials, "_expiry_time", None)
    return Keys(keys.access_key, keys.secret_key, keys.token, expiry and expiry.timestamp(), region)


def fetch(name: str | None, region: str | None = None) -> Keys | None:
    """`name` is a profile that was given as `--profile` would be, and `region` likewise."""
    try:
        return _fetch(name, region)
    except ResponseParserError:
        cause = "the reply cannot be parsed"  # botocore's message quotes it, keys and all
    except SSOTokenLoadError as error:
        cause = f"{error}; run `aws sso login`"
    except KeyError as error:
        cause = f"the reply lacks {error}"
    except Exception as error:
        cause = str(error) or type(error).__name__
    raise PermissionError(cause)
