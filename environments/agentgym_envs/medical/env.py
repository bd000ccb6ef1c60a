"""`medical/consult-v0`: a doctor asks, examines and orders tests, then diagnoses."""

import copy
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import SkipValidation

from agentgym import AgentGymError, Env, Observation, Step, TaskInfo
from agentgym.env.actions import strip_reasoning
from agentgym.errors import bad_option
from agentgym.policies.actor import Actor
from agentgym.policies.judge import read_rubric
from agentgym.policies.loading import Model
from agentgym.util.seeding import derive_seed
from agentgym.util.settings import validate_options
from agentgym_envs.common.text import WORD
from agentgym_envs.medical.case_files import read_cases
from agentgym_envs.medical.cases import Case
from agentgym_envs.medical.generator import Split, Table, built_in_table
from agentgym_envs.medical.patients import MATCHER, ask_model, asks_too_much, look_up
from agentgym_envs.medical.rewards import (
    DEFAULT_RUBRIC,
    FULL_MARKS,
    PARTS,
    TURN_REWARDS,
    Grade,
    grade,
    judge_rubric,
    read_weights,
)
from agentgym_envs.medical.vocabulary import stems, terms

MAX_QUESTION = 1_000
"""In bytes, which bound the tokens that a model patient has to read."""
MAX_ANSWER = 4_000

_FLAGS = re.IGNORECASE | re.DOTALL
_TAGGED = re.compile(r"<(answer|test|exam)>(.*?)</\1>", _FLAGS)
_ANY_TAG = re.compile(r"</?(?:answer|test|exam)>", _FLAGS)
_QUESTION_LABEL = re.compile(r"\W*question\W*?:\**", _FLAGS)
_DIAGNOSIS_LABEL = re.compile(r"^\W*diagnosis\**:", _FLAGS)
_ORDER = re.compile(
    r"(?:please |let's |let me |i(?: will|'ll| would like to|'d like to| want to) )?"
    r"(?:order|examine|perform|run|check|measure|obtain|request test|send|test"
    r"|inspect|palpate|scan|arrange|percuss"
    r"|auscultate|listen|feel (?:for|the|your)|(?:(?:have|take) a )?look (?:at|in)|(?:get|do) an?"
    r"|take (?:an?|the|your|his|her))\b",
    _FLAGS,
)
_ADVICE = re.compile(
    r"\b(?:recommendations?|advice|treatment|plan)\**:\**"
    r"|(?<=[.\n])\s*(?=(?:i|we) (?:recommend|advise|suggest)\b|(?:take|rest|treat|start|drink)\b)",
    _FLAGS,
)
MAX_TURNS = 100
SYSTEM_PROMPT = (
    "You are a doctor. Each turn, ask one question, or order one examination or test, as in "
    "'Order a chest X-ray.' Finish with <answer>diagnosis</answer>, or "
    "<answer>Diagnosis: ... Advice: ...</answer>."
)
SILENT = {"question": "I don't know.", "order": "The record has no such result."}
MALFORMED = "Ask one short question, order one test, or give one <answer>diagnosis</answer>."
TOO_MUCH = "Ask about fewer things at once."
LAST_TURN = "Diagnose now."


@dataclass(frozen=True)
class Move:
    kind: Literal["question", "order", "diagnosis", "malformed"]
    text: str = ""
    advice: str = ""
    one_question: bool = True
    """The protocol's rule of exactly one question mark, which holds for questions alone."""


def read_move(action: str) -> Move:
    text = strip_reasoning(action)
    tags = _ANY_TAG.findall(text)
    tagged = _TAGGED.search(text) if len(tags) == 2 else None
    if tags and not tagged:
        return Move("malformed")
    tag, text = (tagged[1].lower(), tagged[2].strip()) if tagged else ("", text)
    if len(text) > MAX_ANSWER:
        return Move("malformed")
    if label := _QUESTION_LABEL.match(text):  # DoctorAgent-RL puts questions in <answer> too.
        text = text[label.end() :].strip()
    elif tag == "answer":
        diagnosis, *advice = _ADVICE.split(text, 1)
        named = _DIAGNOSIS_LABEL.sub("", diagnosis).strip(" \n*;,")
        return Move("diagnosis", named, "".join(advice).strip()) if named else Move("malformed")
    if not WORD.search(text) or len(text.encode(errors="replace")) > MAX_QUESTION:
        return Move("malformed")
    if tag in ("test", "exam") or _ORDER.match(text):
        return Move("order", text)
    first, *rest = re.split("[?\uff1f]", text)
    return Move("question", f"{first}?" if rest else text, one_question=len(rest) == 1)


class Consultation(Env):
    """For research. Neither the cases nor any model's replies are medical advice."""

    revision = 2
    fork_kind = "native"
    stop = ("</answer>",)

    @validate_options
    def __init__(
        self,
        *,
        tasks: Any = None,
        evidences: SkipValidation[str | os.PathLike[str] | None] = None,
        conditions: SkipValidation[int | Sequence[str] | None] = None,
        split: Split | None = None,
        skip_flagged: bool = False,
        max_turns: SkipValidation[int | Sequence[int]] = 10,
        patient: SkipValidation[Model] = "record",
        judge: SkipValidation[Model | None] = None,
        rubric: Any = None,
        reward: Any = PARTS,
        system_prompt: str | None = SYSTEM_PROMPT,
    ) -> None:
        """
        tasks: files or records of cases, or DDXPlus's conditions, with its `evidences`.
        conditions: of the built-in table. The first so many, or a list of names.
        max_turns: with the diagnosis. From `[low, high]`, the seed draws one.
        """
        self.split, self.system_prompt = split or "train", system_prompt
        if tasks is not None and conditions is not None:
            raise AgentGymError("conditions picks from the built-in table. Give it or tasks.")
        if tasks is None and evidences is not None:
            raise AgentGymError("evidences goes with DDXPlus's conditions file as tasks.")
        self.source: Sequence[Case] | Table
        if tasks is None:
            self.source = built_in_table(conditions)
        else:
            self.source = read_cases(tasks, evidences, skip_flagged)
            if isinstance(self.source, Table):
                self.num_tasks = len(self.source.conditions)
            elif split:
                raise AgentGymError("split belongs to drawn cases. Give each split its own file.")
            else:
                self.num_tasks = len(self.source)
        self.budgets = _read_budgets(max_turns)
        self.patient = None if patient == "record" else Actor(patient, "patient")
        self.grader = {"matcher": MATCHER}
        self.judge = None if judge is None else Actor(judge, "judge")
        self.rubric = read_rubric(DEFAULT_RUBRIC if rubric is None else rubric)
        self.weights = read_weights(reward)
        if not self.judge and (
            rubric is not None or (reward != PARTS and "rubric" in self.weights)
        ):
            raise AgentGymError("A rubric needs a model as judge.")

    async def reset(self, seed: int, task: int | None = None) -> Observation:
        for actor in filter(None, (self.patient, self.judge)):
            await actor.load()
        if isinstance(self.source, Table):
            self.case = self.source.draw(seed, self.split, task)
        else:
            drawn = derive_seed(seed, "case") % len(self.source)
            self.case = self.source[drawn if task is None else task]
        self.left = self.budgets[derive_seed(seed, "budget") % len(self.budgets)]
        self.told = self.case.volunteered
        self.asked: frozenset[object] = frozenset()
        self.dialogue: tuple[tuple[str, str], ...] = ()
        self.outcomes: tuple[str, ...] = ()
        budget = f"\n({self.left} turns, with the diagnosis)" if self.left > 1 else ""
        return self._observe(self.case.opening + budget)

    async def step(self, action: str) -> Step:
        move = read_move(action)
        self.left -= 1
        info: dict[str, Any] = {"invalid": True} if move.kind == "malformed" else {}
        if move.kind == "diagnosis":
            said = f"Diagnosis: {move.text}\nAdvice: {move.advice or 'none'}"
            self.dialogue += ((said, ""),)
            result = grade(self.case, move.text, move.advice)
            return await self._finish(result, {"accuracy": result.accuracy}, info)
        if not self.left:
            part, value = TURN_REWARDS["malformed" if info else "out of turns"]
            return await self._finish(None, {part: value}, info)
        if info:
            reply, outcome = MALFORMED, "malformed"
        else:
            reply, outcome = await self._reply(move)
            self.dialogue += ((move.text, reply),)
        self.outcomes += (outcome,)
        parts = self._weighed(dict([TURN_REWARDS[outcome]]))
        return Step(self._observe(reply), sum(parts.values()), info=info, reward_parts=parts)

    async def describe_tasks(self) -> Sequence[TaskInfo] | None:
        if isinstance(self.source, Table):
            return None
        return [TaskInfo(text=case.opening, ids=[case.digest]) for case in self.source]

    async def fork(self) -> Self:
        return copy.copy(self)  # A step replaces values, and changes none in place.

    @property
    def has_expert(self) -> bool:
        return isinstance(self.source, Table) and not self.patient

    async def expert(self) -> str:
        assert isinstance(self.source, Table)
        return self.source.expert(self.case, self.told, self.left > 1)

    def secrets(self) -> Sequence[str]:
        return () if self.case.flagged or self.case.options else (self.case.diagnosis.text,)

    async def _reply(self, move: Move) -> tuple[str, str]:
        """What the doctor hears, and which of the rules pays for it."""
        facts, order = self.case.facts, move.kind == "order"
        if asks_too_much(self.case, move.text, order):
            return TOO_MUCH, "not one question"
        found = look_up(self.case, move.text, order)
        named = (term for term in terms(move.text) if term.kind != "ignored")
        key = (
            move.kind,
            frozenset(term.meanings or term.stems for term in named) or stems(move.text),
        )
        if self.patient and move.kind == "question":
            reply = await ask_model(self.patient, self.case, self.dialogue, move.text)
            # `No.` twice is two answers. The same sentence twice is one.
            retold = len(stems(reply)) > 3 and reply in (heard for _, heard in self.dialogue)
            found = [i for i in found if reply and facts[i].source in ("patient", "any")]
            repeated = key in self.asked or retold or (bool(found) and self.told >= set(found))
        else:
            exact = bool(found) and stems(facts[found[0]].question) == stems(move.text)
            reply = " ".join(facts[i].text if exact else facts[i].line for i in found)
            repeated = self.told >= set(found) if found else key in self.asked
        self.told, self.asked = self.told.union(found), self.asked | {key}
        outcome = "repeated" if repeated else "answered" if reply else "unanswerable"
        return reply or SILENT[move.kind], outcome if move.one_question else "not one question"

    def _observe(self, text: str) -> Observation:
        table = self.source if isinstance(self.source, Table) else None
        choices = table.choices(self.told, self.left > 1) if table else None
        return Observation(text if self.left > 1 else f"{text}\n{LAST_TURN}", choices=choices)

    async def _finish(
        self, result: Grade | None, earned: dict[str, float], info: dict[str, Any]
    ) -> Step:
        graded, counts = result or Grade(), Counter(self.outcomes)
        scores = {
            "diagnosis_f1": graded.diagnosis_f1,
            "advice_f1": graded.advice_f1,
            "answered": counts["answered"],
            "unanswerable": counts["unanswerable"],
            "repeated": counts["repeated"],
            "flagged": int(self.case.flagged),
        }
        if self.judge:
            scores["rubric"] = await judge_rubric(self.judge, self.rubric, self.case, self.dialogue)
            earned["rubric"] = FULL_MARKS * scores["rubric"]
        parts = self._weighed(earned)
        verdict = "Correct." if graded.correct else "Wrong." if result else "Out of turns."
        ending = {"success": graded.correct, "flagged": self.case.flagged, "scores": scores}
        return Step(
            Observation(f"{verdict} The record says: {self.case.diagnosis.text}"),
            sum(parts.values()),
            terminated=result is not None,
            truncated=result is None,
            info={**info, **ending},
            reward_parts=parts,
        )

    def _weighed(self, earned: dict[str, float]) -> dict[str, float]:
        return {part: self.weights[part] * earned[part] for part in earned if part in self.weights}


def _read_budgets(max_turns: Any) -> range:
    bounds = max_turns if isinstance(max_turns, list | tuple) else [max_turns, max_turns]
    whole = len(bounds) == 2 and all(type(each) is int for each in bounds)
    if not whole or not 1 <= bounds[0] <= bounds[1] <= MAX_TURNS:
        raise bad_option(
            "max_turns", f"a whole number from 1 to {MAX_TURNS}, or [low, high]", max_turns
        )
    return range(bounds[0], bounds[1] + 1)
