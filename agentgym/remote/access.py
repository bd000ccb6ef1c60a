"""Who may talk to the server."""

import hmac
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from urllib.parse import urlsplit

from agentgym.remote.wire import TOKEN_VARIABLE, is_loopback


def refusal(
    headers: Mapping[str, str], token: str | None, origins: Sequence[str]
) -> tuple[HTTPStatus, str] | None:
    """Why a request is turned away, or None if it may come in."""
    host = headers.get("Host", "")
    # Any web page can open a websocket to loopback, and can make its own name resolve there.
    origin = headers.get("Origin")
    if origin is not None and origin not in origins and origin.partition("://")[2] != host:
        return HTTPStatus.FORBIDDEN, "Pages of this origin are not allowed. See --origin."
    if token is None:
        if not is_loopback(_host_name(host)):
            return (
                HTTPStatus.FORBIDDEN,
                f"Without {TOKEN_VARIABLE}, only loopback names are served.",
            )
        return None
    scheme, _, given = headers.get("Authorization", "").partition(" ")
    matches = hmac.compare_digest(given.encode(errors="replace"), token.encode())
    if scheme.lower() != "bearer" or not matches:
        return HTTPStatus.UNAUTHORIZED, "This server needs its bearer token."
    return None


def _host_name(header: str) -> str | None:
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None
