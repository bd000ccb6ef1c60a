"""TRL's side: `GRPOTrainer`, whose own generation answers the same environments, turn by turn."""

import asyncio
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import transformers

from agentgym import Episode, Reply, Request
from agentgym.episodes.episode import Tokens
from agentgym.rollout.pool import run_episodes
from agentgym_train.config.settings import Config
from agentgym_train.data.renderer import Renderer, Transcript
from agentgym_train.data.tree import shared_length
from agentgym_train.model.kernels import keep_freed_memory
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.model.loading import load_pretrained
from agentgym_train.rollouts.tasks import TaskStream
from agentgym_train.run.holdout import hold_out
from agentgym_train.run.state import RunState


class Generating:
    """Gathers the requests of a round into one call, as TRL's own tool loop does."""

    def __init__(self, trainer: Any, renderer: Renderer) -> None:
        self.trainer, self.renderer = trainer, renderer
        self.waiting: list[tuple[list[int], asyncio.Future[list[int]]]] = []

    async def act(self, request: Request) -> Reply:
        previous = request.state if isinstance(request.state, Transcript) else Transcript()
        prompt = self.renderer.prompt(request.messages, previous)
        self.waiting.append((prompt.ids, reply := asyncio.get_running_loop().create_future()))
        if len(self.waiting) == 1:
            asyncio.get_running_loop().call_later(0.05, self._generate)
        ids = await reply
        # TRL knows no stop strings. What it wrote past one is dropped.
        while any(stop in self.renderer.reply_text(ids[:-1]) for stop in request.stop):
            ids = ids[:-1]
        text, reused = self.renderer.reply_text(ids), shared_length(previous.ids, prompt.ids)
        tokens = Tokens(
            tokenizer="",
            reused=reused,
            context=prompt.ids[reused:],
            sampled=ids,
            logprobs=[0.0] * len(ids),
        )
        return Reply(text, tokens=tokens, state=self.renderer.with_reply(prompt, text, ids))

    def _generate(self) -> None:
        waiting, self.waiting = self.waiting, []
        try:
            replies = self.trainer._generate_single_turn([ids for ids, _ in waiting], None, {}, 1)
        except Exception as error:
            raise SystemExit(f"TRL could not generate: {error!r}") from error
        for (_, reply), ids in zip(waiting, replies[0], strict=True):
            reply.set_result(ids)


def iteration(config: Config, scratch: Path, micro_batches: Sequence[int]) -> dict[str, Any]:
    """TRL keeps nothing from one iteration to the next, so one is timed.

    The update is then run again on the same episodes, at each other size of micro-batch.
    """
    keep_freed_memory()  # As AgentGym does. It spares TRL many page faults too.
    network, tokenizer = load_pretrained(config.model)
    renderer = Renderer(tokenizer, config.sampling, network)
    holdout = asyncio.run(hold_out(RunState(recipe="", config=config)))
    tasks = TaskStream(holdout.sources, config.seed)
    groups, size, found = config.algorithm.groups, config.algorithm.group_size, {}
    rows: dict[str, list[Any]] = {}

    def rollout(prompts: list[str], trainer: Any) -> dict[str, Any]:
        if rows:
            return dict(rows)
        started = time.perf_counter()
        drawn = {prompt: iter(tasks.draw(size)[1]) for prompt in dict.fromkeys(prompts)}
        rollouts, policy = [next(drawn[p]) for p in prompts], Generating(trainer, renderer)
        episodes = asyncio.run(run_episodes(rollouts, policy, config.limits, deterministic=True))
        found["sample_seconds"] = time.perf_counter() - started
        rows.update(as_rows(episodes))
        found["tokens"] = sum(map(len, rows["prompt_ids"] + rows["completion_ids"]))
        return dict(rows)

    LanguageModel(load_pretrained(config.model)[0], config.model).save(scratch / "adapter")
    model = peft.PeftModel.from_pretrained(network, scratch / "adapter", is_trainable=True)
    network(network.dummy_inputs["input_ids"]).logits.sum().backward()  # Pages the weights in.
    network.zero_grad()
    updates = {}
    for micro_batch in micro_batches:
        (seconds,), _ = train_with_trl(
            model,
            tokenizer,
            rollout,
            groups,
            size,
            output_dir=str(scratch / "trl"),
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=groups * size // micro_batch,
            max_completion_length=config.sampling.max_new_tokens,
            learning_rate=config.optimizer.lr,
            max_steps=1,
        )
        updates[micro_batch] = seconds - (0 if updates else found["sample_seconds"])
    seconds = found["sample_seconds"] + min(updates.values())
    return {"seconds": seconds, **found, "update_seconds_by_micro_batch": updates}


def train_with_trl(
    model: Any, tokenizer: Any, rollout: Any, groups: int, size: int, **settings: Any
) -> tuple[list[float], Any]:
    """The seconds of each step, and the trainer."""
    os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"
    import datasets
    import trl

    def reward(episode_return: list[float], **_: Any) -> list[float]:
        return episode_return

    class Stopwatch(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            self.started = time.perf_counter()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            seconds.append(time.perf_counter() - self.started)

    seconds: list[float] = []
    trainer = trl.GRPOTrainer(
        model=model,
        processing_class=tokenizer,
        args=trl.GRPOConfig(
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            num_generations=size,
            loss_type="dapo",  # The token mean over the whole batch, as here.
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **settings,
        ),
        train_dataset=datasets.Dataset.from_dict({"prompt": [str(i) for i in range(groups)]}),
        reward_funcs=reward,
        rollout_func=rollout,
        callbacks=[Stopwatch()],
    )
    trainer.train()
    return seconds, trainer


def as_rows(episodes: list[Episode]) -> dict[str, list[Any]]:
    rows = [_as_row(episode) for episode in episodes]
    return {key: [row[key] for row in rows] for key in rows[0]}


def _as_row(episode: Episode) -> dict[str, Any]:
    """One row for the whole episode, with the world's tokens masked."""
    turns = list(episode.token_paths())
    path, prompt = turns[-1][2], len(turns[0][1].context)
    mask = [0] * len(path)
    for _, tokens, turn_path in turns:
        mask[len(turn_path) - len(tokens.sampled) : len(turn_path)] = [1] * len(tokens.sampled)
    return {
        "prompt_ids": path[:prompt],
        "completion_ids": path[prompt:],
        "logprobs": [0.0] * (len(path) - prompt),
        "env_mask": mask[prompt:],
        "episode_return": episode.total_reward(),
    }
