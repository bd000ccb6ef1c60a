"""One websocket to a server, used for one request at a time."""

import asyncio
import contextlib
import os
from dataclasses import dataclass, field
from typing import Any, Protocol, Self
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus
from websockets.frames import CloseCode

from agentgym.errors import AgentGymError, describe
from agentgym.remote import wire
from agentgym.remote.wire import Data, WireError

MAX_REPLY_BYTES = 100 * 2**20
_OPEN_SECONDS = 30
_CLOSE_SECONDS = 70  # The server first closes the environment, which may take it a minute.


class LinkLostError(ConnectionError):
    """The server no longer has the episode, or may not have it."""


@dataclass(frozen=True)
class Address:
    url: str
    """`ws://host:port`, perhaps with a path, but without the final `/ws`."""
    token: str | None = field(default=None, repr=False)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    @property
    def is_loopback(self) -> bool:
        return wire.is_loopback(urlsplit(self.url).hostname)

    def get(self, route: str) -> Any:
        """The JSON at an HTTP route, or None if the server has none there. It blocks."""
        import httpx  # Slow to import, and every command loads this module.

        url = "http" + self.url.removeprefix("ws") + route
        try:
            reply = httpx.get(
                url,
                headers=self.headers,
                timeout=_OPEN_SECONDS,
                trust_env=not self.is_loopback,
                verify=url.startswith("https"),  # Loading certificates is slow.
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise LinkLostError(f"Could not reach {self.url}: {describe(error)}") from error
        self.check_allowed(reply.status_code)
        with contextlib.suppress(ValueError):
            return reply.json() if reply.is_success else None
        return None

    def check_allowed(self, status: int) -> None:
        if status in (401, 403):
            raise AgentGymError(
                f"{self.url} refused the connection (HTTP {status}). Put the server's token in "
                f"the environment variable {wire.TOKEN_VARIABLE}."
            )


class Endpoint(Protocol):
    """Where episodes are played."""

    async def address(self) -> Address:
        """Of a server that is thought to be alive."""

    async def has_died(self, address: Address) -> bool:
        """Whether a failure there came from the server's own end, and not from the episode."""


@dataclass(frozen=True)
class FixedEndpoint:
    url: str

    @property
    def current(self) -> Address:
        return Address(self.url, wire.read_token(os.environ))

    async def address(self) -> Address:
        return self.current

    async def has_died(self, address: Address) -> bool:
        return False


class Link:
    def __init__(self, address: Address, socket: ClientConnection) -> None:
        self.address, self._socket = address, socket

    @classmethod
    async def open(cls, address: Address) -> Self:
        try:
            socket = await connect(
                f"{address.url}/ws",
                additional_headers=address.headers,
                proxy=None if address.is_loopback else True,
                compression=None,
                ping_interval=None,
                open_timeout=_OPEN_SECONDS,
                max_size=MAX_REPLY_BYTES,
            )
        except (OSError, InvalidHandshake, EOFError) as error:
            if isinstance(error, InvalidStatus):
                address.check_allowed(error.response.status_code)
            raise LinkLostError(f"Could not reach {address.url}: {describe(error)}") from error
        with contextlib.suppress(OSError):  # A full server may have hung up already.
            wire.watch_peer(socket.transport.get_extra_info("socket"))
        return cls(address, socket)

    async def ask(self, kind: str, data: Data | None = None) -> Data:
        """The reply's data. An `error` reply raises `WireError`."""
        try:
            try:  # noqa: SIM105 - `suppress` is slower, and this runs for every step.
                await self._socket.send(wire.encode(kind, data), text=True)
            except ConnectionClosed:
                pass  # The server may have said why before it closed.
            frame = await self._socket.recv(decode=False)
        except ConnectionClosed as error:
            if any(c and c.code == CloseCode.MESSAGE_TOO_BIG for c in (error.rcvd, error.sent)):
                raise ValueError(f"A message was over the size limit: {error}") from error
            raise LinkLostError(f"Lost the connection to {self.address.url}: {error}") from error
        answer, reply = wire.decode(frame)
        if answer == "error":
            raise WireError(str(reply.get("code")), str(reply.get("message")), reply)
        return reply

    async def close(self) -> None:
        """Returns once the server has let go of the episode."""
        try:
            with contextlib.suppress(ConnectionClosed, TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await self._socket.send(wire.encode("close"), text=True)
                    await self._socket.wait_closed()
        finally:
            self.abort()

    def abort(self) -> None:
        self._socket.transport.abort()
