"""The loop: warm up, evaluate, then collect and update, saving along the way."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from agentgym.atomic import staged
from agentgym.episode import Episode
from agentgym.errors import AgentGymError
from agentgym.evaluation import evaluation_rollouts
from agentgym.results import summarize
from agentgym.seeding import derive_seed
from agentgym_train import demonstrations
from agentgym_train.algorithms import supervised
from agentgym_train.algorithms.choice import make_algorithm
from agentgym_train.chat_files import Conversation
from agentgym_train.collect.groups import GroupCollector, play
from agentgym_train.collect.tasks import Source, TaskStream
from agentgym_train.learner import Learner
from agentgym_train.model.forward import choose_forward
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.model.loading import load_pretrained
from agentgym_train.run.checkpoint import read_checkpoint, write_checkpoint
from agentgym_train.run.folder import RunFolder
from agentgym_train.run.monitor import Monitor
from agentgym_train.run.state import Evaluation, RunState
from agentgym_train.sampler import Sampler
from agentgym_train.text.renderer import Renderer


class Trainer:
    def __init__(self, state: RunState, folder: RunFolder, sources: Mapping[str, Source]) -> None:
        self.state, self.folder = state, folder
        self.config = config = state.config
        self._clock = time.monotonic() - state.seconds
        network, self.tokenizer = load_pretrained(config.model)
        if config.deterministic and network.device.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)
        self.renderer = Renderer(self.tokenizer, config.sampling, network)
        for context in (config.context, *map(config.eval_context, config.eval_sets())):
            context.check_fits(self.renderer.max_context)
        self.model = LanguageModel(network, config.model, derive_seed("weights", config.seed))
        self.forward = choose_forward(self.model)
        self.learner = Learner(self.forward, config.optimizer)
        sampler = Sampler(self.forward, self.renderer)
        self.algorithm = make_algorithm(config.algorithm, self.learner, config.seed, sampler)
        self.collector = GroupCollector(config, sampler, TaskStream(sources, config.seed))
        if checkpoint := folder.last_checkpoint():
            self._restore(checkpoint)

    async def run(
        self, examples: Sequence[Episode | Conversation], monitor: Monitor, stop: threading.Event
    ) -> bool:
        """Go on from the state. Returns whether the run came to its end."""
        state, config = self.state, self.config
        self.monitor = monitor
        if state.before is None:
            if config.warmup.source == "expert":
                sources = self.collector.tasks.sources
                examples = await demonstrations.play_expert(config, sources, self.renderer)
            if examples and not await self._warm_up(examples, stop):
                return False
            await self._start_rl()

        monitor.bar.start("Training", config.updates, state.update)
        while state.update < config.updates and not stop.is_set():
            await self._update()
            due = config.eval.every and state.update % config.eval.every == 0
            if due or state.update == config.updates:
                await self._checkpoint_evaluation()
            elif state.update % config.log.checkpoint_every == 0:
                self._save()
        finished = state.update >= config.updates
        if finished and state.latest and state.latest.update != state.update:
            await self._checkpoint_evaluation()
        self._save()
        monitor.draw()
        return finished

    async def _warm_up(
        self, examples: Sequence[Episode | Conversation], stop: threading.Event
    ) -> bool:
        state, settings = self.state, self.config.warmup
        tokenized = demonstrations.tokenize(examples, self.renderer)
        steps = supervised.schedule(tokenized, settings, self.config.seed)
        state.untrained = state.untrained or await self._evaluate(untrained=True)
        self.monitor.bar.start("Warm-up", len(steps), state.warmup_steps)
        for step in steps[state.warmup_steps :]:
            if stop.is_set():
                self._save()
                return False
            metrics = supervised.imitate(self.learner, step, settings.lr)
            state.warmup_steps += 1
            self.monitor.warmup(state.warmup_steps, metrics)
            if state.warmup_steps % self.config.log.checkpoint_every == 0:
                self._save()
        return True

    async def _start_rl(self) -> None:
        self.learner.optimizer.reset()  # The warm-up's moments belong to another loss.
        if self.config.algorithm.needs_reference:
            self.algorithm.reference = self.model.snapshot()
            with staged(self.folder.reference_file) as partial:
                save_file(self.algorithm.reference, partial)
        if played := await self.algorithm.start(self.collector):
            self.forward.forget_policy_states()
            if self.config.log.episodes_every:
                self.folder.write_episodes(0, "selection", played)
            self.monitor.selection(played)
        await self._checkpoint_evaluation()

    async def _update(self) -> None:
        state, config = self.state, self.config
        started = time.monotonic()
        try:
            collected = await self.algorithm.collect(self.collector)
        except AgentGymError:
            self._save()  # The weights are still those of the last whole update.
            raise
        sampled = time.monotonic()
        update = state.update + 1
        lr = config.optimizer.lr_at(update)
        metrics = self.algorithm.update(collected.groups, lr, update)
        # Even if no step was taken: a resumed run would not have these states either.
        self.forward.forget_policy_states()
        state.update, state.groups_drawn = update, self.collector.tasks.drawn

        metrics.update(
            lr=lr, sample_seconds=sampled - started, update_seconds=time.monotonic() - sampled
        )
        if config.algorithm.band:
            metrics["kept_groups"] = len(collected.groups)
        every = config.log.episodes_every
        if collected.played and every and update % every == 0:
            self.folder.write_episodes(update, "train", collected.played)
        self.monitor.update(update, collected, metrics)

    async def _checkpoint_evaluation(self) -> None:
        state = self.state
        try:
            state.latest = await self._evaluate()
        except AgentGymError:
            if state.before:
                self._save()
            raise
        state.before = state.before or state.latest
        if state.best is None or state.latest.score > state.best.score:
            state.best = state.latest
        self._save()
        self.monitor.draw()

    async def _evaluate(self, untrained: bool = False) -> Evaluation:
        config, update = self.config, self.state.update
        # With a cache of its own, evaluating leaves no trace in what is learned.
        sampler = Sampler(self.forward.fresh(), self.renderer, config.eval.temperature)
        results = {}
        for name, (env, count) in config.eval_sets().items():
            seed, context = config.eval.seed, config.eval_context(name)
            rollouts = await evaluation_rollouts(env.id, env.options, count, seed, context)
            episodes = await play(rollouts, sampler, config)
            if config.log.episodes_every:
                label = f"{'untrained' if untrained else 'eval'}-{name}"
                self.folder.write_episodes(update, label, episodes)
            results[name] = summarize(episodes)
        for name, result in results.items():
            self.monitor.evaluation(update, name, result, untrained)
        return Evaluation(update=update, results=results)

    def _save(self) -> None:
        def write_tensors(checkpoint: Path) -> None:
            write_checkpoint(checkpoint, self.algorithm)
            self.tokenizer.save_pretrained(checkpoint)

        self.state.policy_version = self.model.version
        self.state.metrics_rows = len(self.monitor.rows)
        self.state.seconds = time.monotonic() - self._clock
        self.folder.save_checkpoint(self.state, write_tensors)

    def _restore(self, checkpoint: Path) -> None:
        read_checkpoint(checkpoint, self.algorithm)
        if self.state.before and self.config.algorithm.needs_reference:
            try:
                reference = load_file(self.folder.reference_file)
            except (OSError, SafetensorError) as error:
                raise AgentGymError(f"Could not resume from {checkpoint}: {error}") from error
            self.algorithm.reference = {
                name: weights.to(self.model.device, copy=True)
                for name, weights in reference.items()
            }
        self.model.version = self.state.policy_version
        self.collector.tasks.seek(self.state.groups_drawn)
