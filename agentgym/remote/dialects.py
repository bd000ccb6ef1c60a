"""How actions and observations look on a server: ours, or any other of OpenEnv's kind."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, FiniteFloat

from agentgym.env.actions import parse_model_json, strip_reasoning
from agentgym.env.base import Observation, Step
from agentgym.errors import AgentGymError, suggest
from agentgym.remote import wire
from agentgym.remote.wire import Data, WireError

_ENVELOPE = ("metadata", "reward", "done")


class Native:
    def __init__(self, facts: Data) -> None:
        self.facts = facts
        """As far as they are known before a reset."""

    def start(self, seed: int, task: int | None) -> Data:
        return {"seed": seed, "task": task}

    def action(self, text: str) -> Data:
        return wire.action_to_data(text)

    def read(self, data: Data) -> tuple[Step, Data]:
        """The step, and any `facts`, `digest` and `columns` that came with it."""
        step, notes = wire.step_from_data(data), data.get("metadata") or {}
        return step, {n: notes[n] for n in ("facts", "digest", "columns") if notes.get(n)}

    def rejection(self, error: WireError) -> Step | None:
        return None


class _ForeignReply(BaseModel):
    observation: Data | None = None
    reward: FiniteFloat | None = None
    done: bool | None = None
    metadata: Data | None = None


class _Problem(BaseModel):
    loc: list[Any] = []
    msg: str = ""


class _Rejection(BaseModel):
    errors: list[_Problem] | None = None


class Foreign:
    """An action with one field to fill takes the model's text. One with more takes JSON."""

    def __init__(
        self,
        schemas: Mapping[str, Any],
        facts: Data,
        reset_keywords: Mapping[str, Any],
        action: str | None,
        shown: Sequence[str],
    ) -> None:
        self.facts, self._reset_keywords, self._shown = facts, reset_keywords, shown
        schema = schemas.get("action") or {}
        fields = _fields(schema)
        _check_known("action", [action] if action else [], fields)
        _check_known("observation", shown, _fields(schemas.get("observation") or {}))
        needed = schema.get("required") or list(fields)
        self._field = action or (needed[0] if len(needed) == 1 else None)
        if not self._field and not fields:
            raise AgentGymError(
                "The server's /schema names no action field. Add ?action=FIELD to the runtime."
            )
        kind = _resolve(fields.get(self._field or "", {}), schema)
        self._choices = [str(choice) for choice in kind.get("enum", ())] or None
        self._is_text = kind.get("type", "string") == "string"
        if not self._field:
            described = {**schema, "properties": fields}
            described.pop("description", None)
            prompt = f"Reply with one JSON object of this schema: {json.dumps(described)}"
            self.facts = {**facts, "system_prompt": prompt}

    def start(self, seed: int, task: int | None) -> Data:
        # numpy's global generator takes only 32 bits, and environments pass the seed on to it.
        return {**self._reset_keywords, "seed": seed % 2**32}

    def action(self, text: str) -> Data:
        # OpenEnv's server cannot repeat a lone surrogate in its reply.
        text = strip_reasoning(text).strip().encode(errors="replace").decode()
        if not self._field:
            found = _parse(text[text.find("{") : text.rfind("}") + 1])
            return found if isinstance(found, dict) else {}
        return {self._field: text if self._is_text else _parse(text)}

    def read(self, data: Data) -> tuple[Step, Data]:
        reply = wire.read_reply(_ForeignReply, data)
        seen = reply.observation or {}
        names = self._shown or [name for name in seen if name not in _ENVELOPE]
        values = {name: seen[name] for name in names if seen.get(name) not in (None, "", [], {})}
        label = "{name}: {value}" if len(names) > 1 else "{value}"
        text = "\n".join(label.format(name=n, value=_as_text(v)) for n, v in values.items())
        metadata = reply.metadata or seen.get("metadata")
        notes = {**metadata, **seen} if isinstance(metadata, dict) else seen
        done = bool(reply.done)
        truncated = done and notes.get("truncated") is True
        info = {"success": notes["success"]} if type(notes.get("success")) is bool and done else {}
        observation = Observation(text, choices=self._choices)
        reward = reply.reward or 0.0
        return Step(observation, reward, done and not truncated, truncated, info), {}

    def rejection(self, error: WireError) -> Step | None:
        """What the agent is told, if the error was its action's fault."""
        if error.code != "VALIDATION_ERROR":
            return None
        problems = [
            f"{'.'.join(map(str, problem.loc))}: {problem.msg}"
            for problem in wire.read_reply(_Rejection, error.details).errors or ()
        ]
        text = f"That action is not valid. {'; '.join(problems[:5]) or error}"
        return Step(Observation(text, choices=self._choices), info={"invalid": True})


Dialect = Native | Foreign


def _fields(schema: Mapping[str, Any]) -> Data:
    properties = schema.get("properties") or {}
    return {name: kind for name, kind in properties.items() if name not in _ENVELOPE}


def _resolve(kind: Data, schema: Mapping[str, Any]) -> Data:
    """Looks through `X | None`, and through a reference to an enum's definition."""
    kind = next((each for each in kind.get("anyOf", ()) if each.get("type") != "null"), kind)
    resolved: Data = schema.get("$defs", {}).get(kind.get("$ref", "").rpartition("/")[2], kind)
    return resolved


def _check_known(what: str, names: Sequence[str], fields: Data) -> None:
    for name in names:
        if fields and name not in fields:
            raise AgentGymError(
                f"The server's {what} has no field '{name}'.{suggest(name, fields)} "
                f"Its fields: {', '.join(fields)}."
            )


def _parse(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return parse_model_json(text)
    return text


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
