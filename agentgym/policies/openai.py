"""A model behind an OpenAI-style chat URL."""

import asyncio
import dataclasses
import json
import logging
import math
import random
import re
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

import httpx2
import openai

from agentgym.env.actions import strip_reasoning
from agentgym.episodes.episode import Message
from agentgym.errors import AgentGymError
from agentgym.policies.base import ApiError, ContextFullError, Reply, Request
from agentgym.policies.chat_format import (
    History,
    agent_messages,
    chat_messages,
    chat_tools,
    read_completion,
)
from agentgym.policies.loading import ModelEntry, key_headers
from agentgym.util.redaction import excerpt, remember
from agentgym.util.settings import validate

_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
_SMALLEST_WINDOW = 512
FIRST_PAUSE, MAX_PAUSE = 0.5, 20
MAX_RATE_LIMIT_SECONDS, MAX_RETRY_AFTER = 300, 900
MAX_ANSWER_BYTES = 2**25

logger = logging.getLogger("agentgym")
_Open = tuple[openai.AsyncOpenAI, AsyncGenerator[openai.AsyncOpenAI, None]]
_RATE_LIMIT = re.compile(
    r"(?i)rate[ _-]?limit|per[ _-](minute|min|second|day)\b|\b[TR]P[MD]\b|too many requests"
    r"|resource_exhausted|throttl"
)
_NEVER_LIFTS = re.compile(r"(?i)insufficient[_ ](quota|balance|credit)|request too large")
_TOO_LONG = re.compile(
    r"(?i)context[ _](length|window|size|limit)|(prompt|input)( is)? too (long|large)"
    r"|maximum (model|prompt) length|maximum number of tokens|reduce the length"
    r"|`inputs` tokens|max_tokens must be at least 1, got (-|0)"
)
_LIMIT = re.compile(r"(?i)max_?(completion_|output_?|new_)?tokens|(completion|output) tokens")
_LIMIT_REACHED = re.compile(r"(?i)output limit was reached|could not finish the message")
_LIMIT_RENAMED = re.compile(r"(?i)(unsupported|not supported|use).*max_completion_tokens")
_FILTERED = re.compile(r"(?i)content[ _](filter|policy|management)|invalid_prompt")
_WINDOW = re.compile(
    r"(?i)(?:context (?:length|window)(?: is| of)?(?: only)?|must be <=|\d \+ \d+ >) (\d{1,12})"
)
_PROMPT = re.compile(
    r"(?i)(?<!\d)(\d{1,12})"
    r"(?: input tokens| `inputs` tokens| of text input| \+ \d+ >"
    r"|(?: tokens)? (?:in|from) (?:the|your) (?:input )?(?:messages|prompt))"
)


class ServerError:
    """What a model server's error means. Few have a code for it, so their words are read."""

    def __init__(self, status: int, text: str, retry_after: float) -> None:
        def says(pattern: re.Pattern[str], *statuses: int) -> bool:
            return status in statuses and bool(pattern.search(text))

        self.status, self.text, self.retry_after = status, text, retry_after
        is_limit = status == 429 or says(_RATE_LIMIT, 400, 403, 413)
        self.is_rate_limit = is_limit and not _NEVER_LIFTS.search(text)
        """One that waiting can lift, which a request larger than the whole quota is not."""
        self.is_outage = status in (408, 409) or status >= 500
        self.is_too_long = says(_TOO_LONG, 400, 413, 422) and not _RATE_LIMIT.search(text)
        """For the window. The prompt may be, or only the prompt with the limit on its reply."""
        self.is_filtered = says(_FILTERED, 400, 403, 422)
        self.names_the_limit = says(_LIMIT, 400, 422)
        self.reached_the_limit = says(_LIMIT_REACHED, 400)
        self.renames_the_limit = says(_LIMIT_RENAMED, 400, 422)
        self.window = int(found[1]) if (found := _WINDOW.search(text)) else None
        self.prompt_tokens = int(found[1]) if (found := _PROMPT.search(text)) else None

    def __str__(self) -> str:
        return f"HTTP {self.status}: {excerpt(self.text)}"


def read_error(status: int, body: bytes, retry_after: str = "") -> ServerError | None:
    """None for a success. A router may put its provider's error, and status, inside a 200."""
    if status < 300 and b'"error"' not in body:
        return None
    try:
        answer = json.loads(body, object_hook=_without_request)
        text = json.dumps(answer, ensure_ascii=False)
    except (ValueError, RecursionError):
        answer, text = None, body.decode(errors="replace")
    if status < 300:
        error = answer.get("error") if isinstance(answer, dict) else None
        code = error.get("code") if isinstance(error, dict) else None
        if not (isinstance(code, int) and 400 <= code < 500 and code not in (408, 409)):
            return None
        status = code
    seconds = float(retry_after) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after) else 0
    return ServerError(status, text[:4000], seconds)


def _without_request(fields: dict[str, Any]) -> dict[str, Any]:
    """An error may quote the request, and a task or a reply may speak of a context's length."""
    quoting = ("input", "body", "messages", "prompt", "failed_generation")
    return {name: value for name, value in fields.items() if name not in quoting}


class ApiPolicy:
    def __init__(self, model: ModelEntry, parameters: Mapping[str, Any]) -> None:
        given = {**_as_api(model.parameters), **_as_api(parameters)}
        validate(ModelEntry, {"name": model.name, "parameters": given})
        remember(given)
        self.model, self._parameters = model, given
        self._client = ChatClient(model)
        self._stop = _stop_strings(given.get("stop"))
        self._served: set[str] = set()
        # What the server's answers have shown of it so far.
        self._limit_name = _LIMIT_NAMES[_LIMIT_NAMES[1] in given]
        self._output_cap = math.inf
        self._opens_thoughts = False

    def describe(self) -> dict[str, Any]:
        return {
            "kind": "api",
            "url": self._client.place,
            "sampling": self._parameters,
            "native_tools": self.model.native_tools,
            "served": sorted(self._served),
        }

    async def act(self, request: Request) -> Reply:
        for failures in range(self.model.retries + 1):
            await asyncio.sleep(failures and pause(failures))
            answer = await self._ask(request)
            if isinstance(answer, ServerError):
                return self._outcome(answer, request)
            try:
                return self._read(json.loads(answer), request)
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
                cause = excerpt(answer.decode(errors="replace")) or "an empty body"
        raise self._client.failure(f"no chat completion: {cause}")

    async def _ask(self, request: Request) -> bytes | ServerError:
        """Asks again where only the limit on the reply is at fault, and the user did not set it."""
        body, name, room = self._body(request), self._limit_name, request.max_tokens
        own = [] if request.summary else [self._parameters.get(each) for each in _LIMIT_NAMES]
        limit = min(filter(None, [*own, room and room <= self._output_cap and room]), default=None)
        while True:
            answer = await self._client.post({**body, name: limit} if limit else body)
            if isinstance(answer, bytes) or not limit or answer.reached_the_limit:
                return answer
            if answer.is_too_long:
                if limit in own and limit >= (answer.window or math.inf):
                    return answer
                # The server then gives the reply what is left of its window, which is less.
            elif answer.renames_the_limit and name == _LIMIT_NAMES[0]:
                name = self._limit_name = _LIMIT_NAMES[1]
                continue
            elif answer.names_the_limit and limit not in own:
                named = map(int, re.findall(r"\b\d{4,7}\b", answer.text))
                self._output_cap = max((cap for cap in named if cap < limit), default=limit - 1)
            else:
                return answer
            limit = None

    def _outcome(self, error: ServerError, request: Request) -> Reply:
        """Only what the model or its task brought about is scored."""
        if error.is_outage:
            raise self._client.failure(error)
        if error.reached_the_limit:
            return Reply("", state=request.state, shortfall="reply_limit")
        if error.is_too_long and not self._blames_the_limit(error):
            raise ContextFullError(f"the context of {self.model.name} is full")
        if error.is_filtered:
            return Reply("", state=request.state, shortfall="refusal")
        hint = " Check the model's name, and that the URL ends in /v1." * (error.status == 404)
        raise AgentGymError(
            f"{self._client.place} refused a call to {self.model.name}. {error}{hint}"
        )

    def _blames_the_limit(self, error: ServerError) -> bool:
        prompt, window = error.prompt_tokens, error.window
        if window and any((self._parameters.get(name) or 0) >= window for name in _LIMIT_NAMES):
            return True
        if prompt and window:
            # Some servers keep room for a reply even if no limit is sent.
            return prompt < window / 2
        return bool(re.search(r"max_\w*tokens\W* (is too|exceeds|must be less)", error.text))

    def _read(self, answer: Any, request: Request) -> Reply:
        stop = (*request.stop, *self._stop)
        reply = read_completion(answer, dataclasses.replace(request, stop=stop))
        names = (answer.get("model"), answer.get("system_fingerprint"))
        if len(self._served) < 100 and any(names):
            self._served.add(" ".join(f"{name!s:.200}" for name in names if name))
        self._check_all_was_read(request, reply.prompt_tokens, is_ollama="fp_ollama" in names)
        text = reply.text
        # A server drops the user's stop string. A tag is kept, as the environment looks for it.
        ending = (each for each in self._stop if each not in request.stop and each[:2] != "</")
        text = text.removesuffix(next(filter(text.endswith, ending), ""))
        if "<think>" not in text:  # A template that opens the thought leaves a cut one unmarked.
            self._opens_thoughts |= "</think>" in text and strip_reasoning(text) != text.strip()
            was_cut = answer["choices"][0].get("finish_reason") == "length"
            if self._opens_thoughts and was_cut and "</think>" not in text:
                return dataclasses.replace(reply, text=f"<think>{text}", shortfall="reply_limit")
        return dataclasses.replace(reply, text=text)

    def _check_all_was_read(self, request: Request, counted: int, is_ollama: bool) -> None:
        """Ollama cuts a prompt to its window and says nothing. Each word takes a token or more."""
        messages, before = tuple(request.messages), History.of(request)
        least, known = 0.9 * _words(messages), len(before.prompt)
        # A template may drop the reasoning of earlier calls, and a router may change tokenizers.
        is_comparable = is_ollama and not any(native for _, native in before.replies)
        if is_comparable and messages[:known] == tuple(before.prompt):
            least = max(least, before.prompt_tokens + 0.9 * _words(messages[known:]))
        if _SMALLEST_WINDOW <= counted < least:
            raise AgentGymError(
                f"{self._client.place} read only {counted:,} tokens of a longer prompt. Give it a "
                "longer context (for Ollama, OLLAMA_CONTEXT_LENGTH), or use --context."
            )

    def _body(self, request: Request) -> dict[str, Any]:
        native = self.model.native_tools and bool(request.tools)
        if request.from_agent:
            messages, tools = agent_messages(request), json.loads(request.messages[0].tools or "[]")
        else:
            messages = chat_messages(request, native)
            tools = chat_tools(request.tools) if native else []
        # Stop strings are applied here, as a server would stop at one inside a thought.
        unsent = {
            "stop",
            *_LIMIT_NAMES,
            *(() if tools else ("tool_choice", "parallel_tool_calls")),
        }
        body = {name: value for name, value in self._parameters.items() if name not in unsent}
        body |= {"model": self.model.name, "messages": messages}
        return {**body, "tools": tools} if tools else body


def _as_api(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """So that one set of sampling settings serves local models and these in the same run."""
    renamed = {"max_new_tokens": _LIMIT_NAMES[0]}
    if parameters.get("stream"):
        raise AgentGymError("Replies are read whole, so leave out the parameter stream.")
    given = {renamed.get(key, key): value for key, value in parameters.items() if key != "choices"}
    for name in _LIMIT_NAMES:
        if (limit := given.get(name)) is not None and (type(limit) is not int or limit < 0):
            raise AgentGymError(f"The parameter {name} must be a whole number, not {limit!r:.80}.")
    return given


def _words(messages: Sequence[Message]) -> int:
    said = (strip_reasoning(m.content) if m.role == "assistant" else m.content for m in messages)
    return sum(len(text.split()) for text in said)


def _stop_strings(stop: Any) -> tuple[str, ...]:
    return tuple(str(each) for each in (stop if isinstance(stop, list | tuple) else [stop]) if each)


class _AnswerError(httpx2.ReadError):
    """Of a kind that `openai` tries again."""


class ChatClient:
    def __init__(self, model: ModelEntry) -> None:
        assert model.url
        self._model = model
        self.place, mark, query = model.url.partition("?")
        self._base = self.place.rstrip("/").removesuffix("/chat/completions")
        try:
            self._url = str(httpx2.URL(f"{self._base}/chat/completions{mark}{query}"))
        except httpx2.InvalidURL as error:
            raise AgentGymError(f"{self.place} is not a URL: {error}.") from None
        self._key = key_headers(model.key_variable, f"the key_variable of {model.name}")
        # Connections belong to one event loop, and a judge is called from several.
        self._clients: dict[asyncio.AbstractEventLoop, _Open] = {}
        self._answered_at, self._has_warned = 0.0, False

    async def post(self, body: dict[str, Any]) -> bytes | ServerError:
        """The answer, or the server's reason for refusing this request."""
        started, waits = time.monotonic(), 0
        while isinstance(answer := await self._post(body), ServerError) and answer.is_rate_limit:
            stalled = time.monotonic() - max(started, self._answered_at)
            if stalled > MAX_RATE_LIMIT_SECONDS or answer.retry_after > MAX_RETRY_AFTER:
                raise AgentGymError(f"The rate limit of {self.place} does not lift. {answer}")
            if not self._has_warned:
                self._has_warned = True
                logger.warning("Waiting for the rate limit of %s. %s", self.place, answer)
            await asyncio.sleep(answer.retry_after + pause(waits := waits + 1))
        if isinstance(answer, bytes):
            self._answered_at = time.monotonic()
        return answer

    async def _post(self, body: dict[str, Any]) -> bytes | ServerError:
        client = await self._client()
        try:
            response = await client.post(self._url, body=body, cast_to=httpx2.Response)
        except openai.APIStatusError as error:
            response = error.response
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            if isinstance(cause, httpx2.TimeoutException):
                raise self.failure(f"no answer within {self._model.seconds:g} s") from None
            shown = str(cause) if isinstance(cause, _AnswerError) else type(cause).__name__
            raise self.failure(shown) from None
        wait = response.headers.get("retry-after", "")
        return read_error(response.status_code, response.content, wait) or response.content

    def failure(self, cause: object) -> ApiError:
        return ApiError(f"{self.place} failed {self._model.retries + 1} times, last with {cause}")

    async def _client(self) -> openai.AsyncOpenAI:
        if (loop := asyncio.get_running_loop()) not in self._clients:
            lifetime = self._open(loop)
            self._clients[loop] = await anext(lifetime), lifetime
        return self._clients[loop][0]

    async def _open(
        self, loop: asyncio.AbstractEventLoop
    ) -> AsyncGenerator[openai.AsyncOpenAI, None]:
        """A generator, since a policy has no `close`, and a loop closes those as it ends."""
        http = openai.DefaultAsyncHttpxClient(
            follow_redirects=False,
            event_hooks={"request": [self._set_headers], "response": [self._read_whole]},
        )
        try:
            yield openai.AsyncOpenAI(
                api_key="unused",
                base_url=self._base,
                timeout=self._model.seconds,
                max_retries=self._model.retries,
                http_client=http,
            )
        finally:
            del self._clients[loop]
            await http.aclose()

    async def _set_headers(self, request: httpx2.Request) -> None:
        """All of them, as `openai` adds what it finds in OPENAI_* variables, whatever the URL."""
        request.headers = httpx2.Headers(
            {
                "Host": request.url.netloc.decode(),
                "Content-Length": str(len(request.content)),
                "Content-Type": "application/json",
                "Accept": "application/json",
                "User-Agent": "agentgym",
                **self._key,
            }
        )

    async def _read_whole(self, response: httpx2.Response) -> None:
        """`openai` bounds neither an answer's size, nor the time that it takes to trickle in."""
        data = bytearray()
        unread = httpx2.Response(200, headers=response.headers, stream=response.stream)
        try:
            async with asyncio.timeout(self._model.seconds):
                async for chunk in unread.aiter_bytes():
                    data += chunk
                    if len(data) > MAX_ANSWER_BYTES:
                        raise _AnswerError(f"an answer of over {MAX_ANSWER_BYTES:,} bytes")
        except TimeoutError:
            raise httpx2.ReadTimeout("The answer did not end.") from None
        response.headers.pop("content-encoding", None)
        response.stream = httpx2.ByteStream(bytes(data))


def pause(failures: int) -> float:
    return min(MAX_PAUSE, FIRST_PAUSE * 2.0 ** min(failures - 1, 16)) * random.uniform(0.5, 1)
