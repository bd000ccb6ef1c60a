"""A model behind an OpenAI-style chat URL."""

import asyncio
import base64
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx
from pydantic import Field

from agentgym.actions import cut_at_stop
from agentgym.episode import Message
from agentgym.errors import AgentGymError, suggest
from agentgym.policy import ContextFullError, Reply, Request
from agentgym.settings import Settings, read_yaml, validate

MAX_PAUSE = 60
_TOO_LONG = ("context length", "context_length", "context window", "context size", "too long")
_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")


class ApiModel(Settings):
    url: str = Field(pattern=r"^https?://[^\s@]+$")
    name: str
    key_variable: str | None = None
    parameters: dict[str, Any] = Field(default_factory=dict)
    seconds: float = Field(300, gt=0)
    retries: int = Field(4, ge=0)


class ModelsFile(Settings):
    models: dict[str, ApiModel] = Field(min_length=1)


class ApiError(Exception):
    """The service's fault, so the episode is an error and not a failure."""


def read_api_model(path: Path, entry: str) -> ApiModel:
    models = validate(ModelsFile, read_yaml(path)).models
    if not entry and len(models) == 1:
        (entry,) = models
    if entry not in models:
        hint = suggest(entry, models) or f" It has {', '.join(models)}."
        raise AgentGymError(f"Name a model of that file, as in {path}:NAME.{hint}")
    return models[entry]


class ApiPolicy:
    def __init__(self, model: ApiModel, parameters: Mapping[str, Any]) -> None:
        self.model, self._parameters = model, {**model.parameters, **parameters}
        self._url = f"{model.url.rstrip('/').removesuffix('/chat/completions')}/chat/completions"
        self._key = os.environ.get(model.key_variable or "", "").strip()
        if model.key_variable and not self._key:
            raise AgentGymError(
                f"The environment variable that key_variable names for {model.name} is not set."
            )
        self._limit_name = _LIMIT_NAMES[_LIMIT_NAMES[1] in self._parameters]
        self._tls = httpx.create_ssl_context()  # Slow to make, and each call has its own client.

    async def act(self, request: Request) -> Reply:
        answer = await self._post(request)
        try:
            said, usage = answer["choices"][0]["message"], answer.get("usage") or {}
            text = str(said.get("content") or said.get("refusal") or "")
        except (LookupError, TypeError, AttributeError):
            raise ApiError(f"{self.model.name} sent no chat completion") from None
        # Stop strings are not sent: a server drops the one that it met, and does not say which.
        return Reply(
            cut_at_stop(text, request.stop).encode(errors="replace").decode(),
            prompt_tokens=int(usage.get("prompt_tokens") or 0),
            reply_tokens=int(usage.get("completion_tokens") or 0),
        )

    async def _post(self, request: Request) -> Any:
        model, pause = self.model, 0.0
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        async with httpx.AsyncClient(timeout=model.seconds, verify=self._tls) as client:
            for attempt in range(model.retries + 1):
                await asyncio.sleep(pause)
                pause, body = 0.5 * 2**attempt, self._body(request)
                try:
                    response = await client.post(self._url, json=body, headers=headers)
                except httpx.TransportError as error:
                    cause = type(error).__name__
                    continue
                if response.is_success:
                    return response.json()
                text = response.text.replace(self._key, "KEY") if self._key else response.text
                cause = f"HTTP {response.status_code}: {' '.join(text.split()):.300}"
                if response.status_code in (408, 429) or response.is_server_error:
                    wait = response.headers.get("Retry-After", "")
                    pause = min(MAX_PAUSE, int(wait) if wait.isdecimal() else pause)
                elif any(sign in text.lower() for sign in _TOO_LONG):
                    raise ContextFullError(f"the context of {model.name} is full")
                elif _LIMIT_NAMES[0] in body and _LIMIT_NAMES[1] in text:
                    self._limit_name = _LIMIT_NAMES[1]
                else:
                    raise AgentGymError(f"{model.url} refused a call to {model.name}. {cause}")
        raise ApiError(f"{model.url} failed {model.retries + 1} times, last with {cause}")

    def _body(self, request: Request) -> dict[str, Any]:
        body = {**self._parameters, "model": self.model.name, "messages": _chat(request.messages)}
        own = [body.pop(name, None) for name in _LIMIT_NAMES]
        if limits := [n for n in [request.max_tokens, *([] if request.summary else own)] if n]:
            body[self._limit_name] = min(limits)
        return body


def _chat(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """A result has no call id, so it speaks as the user. Many servers need roles to alternate."""
    merged: list[tuple[str, str, tuple[bytes, ...]]] = []
    for message in messages:
        role = "user" if message.role == "tool" else message.role
        text, images = message.content, message.images
        if merged and merged[-1][0] == role:
            _, before, earlier = merged.pop()
            text, images = f"{before}\n\n{text}", earlier + images
        merged.append((role, text, images))
    return [
        {"role": role, "content": _parts(text, images) if images else text}
        for role, text, images in merged
    ]


def _parts(text: str, images: Sequence[bytes]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = [{"type": "text", "text": text}]
    for image in images:
        kind = "png" if image.startswith(b"\x89PNG") else "jpeg"
        url = f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
        parts.append({"type": "image_url", "image_url": {"url": url}})
    return parts
