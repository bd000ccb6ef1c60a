"""HTTP calls to one vLLM server."""

import asyncio
from collections.abc import Sequence
from typing import Any

import httpx

from agentgym.errors import AgentGymError
from agentgym.policies.base import ApiError
from agentgym.policies.loading import key_headers
from agentgym.util.redaction import excerpt
from agentgym_train.config.vllm import VllmSettings

PAUSES = (0, 0.5, 1)
"""Before each attempt at a call."""
_TOO_LONG = (
    "maximum context length",
    "maximum model length",
    "max_model_len",
    "max_tokens must be at least 1",
)
"""How vLLM says it. It says the last of a prompt that fills the window exactly."""
_SWITCHES = {"/v1/load_lora_adapter": "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 and --enable-lora"}


class ServerDownError(ConnectionError):
    """The infrastructure's fault. An episode that meets it is tried again."""


class Server:
    def __init__(
        self, url: str, settings: VllmSettings, key_setting: str = "vllm.key_variable"
    ) -> None:
        self.url, self._seconds = url.rstrip("/").removesuffix("/v1"), settings.seconds
        self._key, self._key_setting = key_headers(settings.key_variable, key_setting), key_setting
        self._tls = httpx.create_ssl_context()
        # One connection each: httpx's own pool takes quadratic time in the requests in flight.
        self._idle: list[httpx.AsyncClient] = []

    async def get(self, route: str) -> Any:
        return await self._call("GET", route, None, PAUSES)

    async def post(self, route: str, body: dict[str, Any] | None = None, retry: bool = True) -> Any:
        return await self._call("POST", route, body, PAUSES if retry else PAUSES[:1])

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    async def _call(
        self, method: str, route: str, body: dict[str, Any] | None, pauses: Sequence[float]
    ) -> Any:
        for pause in pauses:
            await asyncio.sleep(pause)
            try:
                return await self._call_once(method, route, body)
            except ApiError as error:
                cause = error
        times = f" {len(pauses)} times, last" if len(pauses) > 1 else ""
        raise ServerDownError(f"vLLM at {self.url} failed{times} with {cause}, on {route}")

    async def _call_once(self, method: str, route: str, body: dict[str, Any] | None) -> Any:
        client = self._idle.pop() if self._idle else self._connect()
        try:
            response = await client.request(method, route, json=body)
        except httpx.TimeoutException:
            raise ServerDownError(f"vLLM at {self.url} did not answer {route} in time") from None
        except httpx.TransportError as error:
            raise ApiError(type(error).__name__) from None
        finally:
            self._idle.append(client)
        if response.is_success:
            return response.json() if "json" in response.headers.get("content-type", "") else None
        cause = f"HTTP {response.status_code}: {excerpt(response.text)}"
        if response.status_code in (408, 409, 429) or response.is_server_error:
            raise ApiError(cause)
        hint = _hint(route, response, self._key_setting)
        raise AgentGymError(f"{self.url} refused {route}. {cause}{hint}")

    def _connect(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=self.url,
            headers=self._key,
            timeout=self._seconds,
            verify=self._tls,
            trust_env=False,
        )


def _hint(route: str, response: httpx.Response, key_setting: str) -> str:
    if response.status_code in (401, 403) and "--enable-scale-out" not in response.text:
        return f" Name the environment variable that holds its key in {key_setting}."
    if response.status_code == 400 and any(words in response.text for words in _TOO_LONG):
        return (
            " An episode has outgrown the server's window. Give vLLM more memory or a longer "
            "--max-model-len, or end episodes sooner with sampling.max_context."
        )
    is_optional = route in _SWITCHES or not route.startswith(("/v1/", "/tokenize", "/version"))
    if response.status_code in (404, 405) and is_optional and 'Not Found"}' in response.text:
        return f" Start it with {_SWITCHES.get(route, 'VLLM_SERVER_DEV_MODE=1')}."
    return ""
