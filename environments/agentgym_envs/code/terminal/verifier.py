"""Running a task's tests after the agent has ended, in such a way that it cannot write the reward.

The agent is often root, so no program in its container is trusted. Docker itself counts the
processes, lists the changes and puts files back.
"""

import functools
import json
import logging
import math
import posixpath
import re
import statistics
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass, field

from agentgym.util.threads import call
from agentgym_envs.code.terminal.task import Archive, File, TerminalTask
from agentgym_tools.terminal import shell
from agentgym_tools.terminal.container import START_SECONDS, ContainerError, TaskContainer
from agentgym_tools.terminal.stream import MARK

MAX_REWARD_CHARACTERS = 2**14
_OWN_GROUP = 60999
"""Keeps the agent's processes out of the tests' `/proc`, where both are the same user."""
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PROGRAMS = re.compile(
    r"(ba|da|a)?sh|busybox|env|(python|pip|perl)[\d.]*|node|pytest|uvx?|curl|apt(-get)?|[gm]?awk"
    r"|cat|chmod|cmp|cp|cut|diff|dirname|find|grep|head|ls|mkdir|mv|readlink|rm|sed|sleep|sort|tail"
    r"|tee|test|timeout|touch|tr|wc"
)
_HOOKS = re.compile(
    r"/etc/ld\.so\.preload|/(conftest\.py|\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg)"
    r"|.*/(python[\d.]*|(site|dist)-packages)/(site|user)customize(\.[\w.-]+)?"
)
"""What the loader, Python or pytest would run or obey unasked."""

# A link to the tests' expected output would pass a comparison with it, so none may lead there.
# It prints the reward files itself, which saves two requests to Docker.
_TEST = f"""
link=$([ "$2" ] && find / -regex '/\\(proc\\|sys\\|dev\\|tests\\)' -prune -o -type l \\
  -lname '*tests*' -exec readlink -m {{}} + 2>/dev/null | grep -m 1 -E '^/tests(/|$)')
[ "$link" ] && printf 'link=%s' "$link"
[ "$link" ] || {{ cd "$1" && /tests/test.sh; }} >"$3/test-stdout.txt" 2>&1 </dev/null
for file in reward.json reward.txt; do
  if [ -z "$link" ] && [ -f "$3/$file" ]; then
    IFS= read -r -N {MAX_REWARD_CHARACTERS + 1} text <"$3/$file"
    printf '%s=%s' "$file" "$text"
    break
  fi
done
{MARK} tested
tail -c 4000 "$3/test-stdout.txt"
{MARK} shown"""
# The tests get the agent's files, and a /logs/verifier that leads into this container's own.
_TEST_FROM_BESIDE = """
link=/proc/1/root/logs/verifier
mkdir -p /logs/verifier && chmod 777 /logs/verifier && exec 200</logs/verifier &&
  rm -rf "$link" && ln -s /proc/$$/fd/200 "$link" && exec chroot "$@" /proc/self/fd/200"""

logger = logging.getLogger("agentgym")


@dataclass(frozen=True)
class Verdict:
    rewards: Mapping[str, float] = field(default_factory=dict)
    problem: str = ""
    """Why there are none."""

    @property
    def reward(self) -> float:
        if "reward" in self.rewards:
            return self.rewards["reward"]
        return statistics.fmean(self.rewards.values()) if self.rewards else 0.0


class Verifier:
    """For one episode. It raises `ContainerError` if the container is past testing."""

    def __init__(
        self, task: TerminalTask, container: TaskContainer, variables: Mapping[str, str]
    ) -> None:
        self._task, self._container, self._variables = task, container, variables
        self._pristine: TaskContainer | None = None
        self.restored: list[str] = []

    async def verify(self, services: bool, restore: bool) -> Verdict:
        task, container, archive = self._task, self._container, Archive()
        is_confined = task.confined_user is not None
        tests: Mapping[str, File] = await call(task.files, "tests")
        # Tests that are one script have no file that is worth a link.
        arguments = container.workdir, "links" * (restore and len(tests) > 1)
        try:
            if is_confined and not services:
                await self._container.kill_all()
            is_live = not is_confined and await self._settle_processes(services)
            if is_live:
                await self._beside()
                await container.pause()
            if restore and not is_confined:
                await self._undo_changes(archive)
            # A confined agent's processes go on, and the folders' modes keep them out.
            archive.add("/logs", File(None, 0o755))
            archive.clear("/logs/verifier")
            archive.add("/logs/verifier", File(None, 0o700 if is_confined else 0o777))
            archive.add("/tests", File(None, 0o700 if is_confined else 0o755))
            archive.add_all("/tests", tests)
            await container.put(archive.finish())
            if not is_live:
                user = task.config.verifier.user
                return await self._test(container, _TEST, *arguments, "/logs/verifier", user=user)
            await container.unpause()
            verdict = await self._test_from_beside(*arguments)
            if changed := await container.read("/tests", functools.partial(_first_change, tests)):
                return Verdict(problem=f"/{changed} was changed while the tests ran")
            return verdict
        finally:
            if self._pristine:
                await self._pristine.close()

    async def _settle_processes(self, services: bool) -> bool:
        """Whether any go on. The shell alone does not, as it may be waiting to act."""
        if services and await self._container.count_processes() > 1 + shell.PROCESSES:
            return True
        await self._container.kill_all()
        return False

    async def _undo_changes(self, archive: Archive) -> None:
        changes = await self._container.changes()
        self.restored = await self._changed_programs(changes)
        for path in self.restored:
            archive.clear(path)
            if not changes[path]:
                copy = functools.partial(_copy, archive, posixpath.dirname(path))
                await (await self._beside()).read(path, copy)

    async def _changed_programs(self, changes: Mapping[str, bool]) -> list[str]:
        found, folders = [], self._search_path()
        for path, is_new in sorted(changes.items()):
            folder, name = posixpath.split(path)
            if path == "/tests" or _HOOKS.fullmatch(path):
                found.append(path)
            elif folder in folders and _PROGRAMS.fullmatch(name):
                later = folders[folders.index(folder) + 1 :]
                if not is_new or await self._is_in_image(name, later):
                    found.append(path)
            elif any(f"{each}/".startswith(f"{path}/") for each in folders):
                # Docker lists no change below a link, so it would hide a whole folder of programs.
                target = await self._container.link_target(path)
                if target and target != await (await self._beside()).link_target(path):
                    raise ContainerError(f"{path}, which is on the PATH, has become a link")
        return found

    def _search_path(self) -> list[str]:
        in_image = dict(
            each.partition("=")[::2] for each in self._container.image_config["Env"] or ()
        )
        variables = {**in_image, **self._container.spec.variables, **self._variables}
        folders = f"{variables.get('PATH', _DEFAULT_PATH)}:/usr/bin:/bin:/etc/alternatives"
        return list(dict.fromkeys(each.rstrip("/") for each in folders.split(":") if each))

    async def _is_in_image(self, name: str, folders: list[str]) -> bool:
        pristine = await self._beside()
        return any([await pristine.link_target(f"{each}/{name}") is not None for each in folders])

    async def _beside(self) -> TaskContainer:
        """A second container of the image, as it was before the agent came."""
        if not self._pristine:
            self._pristine = TaskContainer(self._container.spec, beside=self._container)
            await self._pristine.start()
        return self._pristine

    async def _test_from_beside(self, *arguments: str) -> Verdict:
        pristine, flags = await self._beside(), []
        if not pristine.is_root(user := self._task.config.verifier.user):
            script = f'id -u; id -G; echo "$HOME"; {MARK} told'
            told = await pristine.run(script, seconds=START_SECONDS, user=user)
            if told.word != "told":
                raise ContainerError(f"the user {user} cannot run anything: {told.output[:200]}")
            uid, groups, home = told.output.split("\n")[:3]
            flags = [f"--userspec={uid}:{_OWN_GROUP}", f"--groups={groups.replace(' ', ',')}"]
            self._variables = {"HOME": home, **self._variables}
        inside = ["/proc/1/root", "bash", "-c", _TEST, "bash", *arguments]
        return await self._test(pristine, _TEST_FROM_BESIDE, *flags, *inside, user="0")

    async def _test(self, where: TaskContainer, script: str, *arguments: str, user: str) -> Verdict:
        seconds = self._task.config.verifier.timeout_sec
        stream = await where.spawn(script, *arguments, user=user, variables=self._variables)
        mark = await stream.next_mark(seconds)
        for container in (self._container, where):
            container.raise_if_host_lacked_memory()
        if mark.word == "late":
            await where.raise_if_frozen()
            return Verdict(problem=f"the tests took over {seconds:g} s")
        if mark.word != "tested":
            await where.raise_outside_fault()
            raise ContainerError(
                f"the tests did not run to their end. {mark.output[-200:]}".strip()
            )
        if logger.isEnabledFor(logging.DEBUG):
            said = (await stream.next_mark(START_SECONDS)).output
            logger.debug("The tests of %s printed:\n%s", self._task.name, said)
        name, _, text = mark.output.partition("=")
        if name == "link":
            return Verdict(problem=f"a link leads to {text:.200}")
        return read_rewards(name, text)


def read_rewards(name: str, text: str) -> Verdict:
    """By Harbor's rules, from the file of that name."""
    if name not in ("reward.json", "reward.txt"):
        return Verdict(problem="the tests wrote no reward")
    if len(text) > MAX_REWARD_CHARACTERS:
        return Verdict(problem=f"{name} is over {MAX_REWARD_CHARACTERS:,} characters long")
    try:
        rewards = json.loads(text) if name == "reward.json" else {"reward": float(text)}
        if math.isfinite(math.fsum(rewards.values())):
            return Verdict({key: float(value) for key, value in rewards.items()})
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        pass
    return Verdict(problem=f"{name} holds {text!r:.80}, and no finite reward")


def _copy(archive: Archive, folder: str, source: tarfile.TarFile) -> None:
    for entry in source:
        file = source.extractfile(entry) if entry.isfile() else None
        data = file.read() if file else b""
        entry.pax_headers = {}
        entry.name = posixpath.join(folder, entry.name)
        if entry.islnk():
            entry.linkname = posixpath.join(folder, entry.linkname).lstrip("/")
        archive.add_entry(entry, data)


def _first_change(tests: Mapping[str, File], found: tarfile.TarFile) -> str | None:
    for entry in found:
        data = tests.get(entry.name.partition("/")[2], File(None)).data
        if entry.name == "tests" and not entry.isdir():
            return entry.name
        if data is not None:
            file = found.extractfile(entry) if entry.isfile() else None
            if not file or file.read(len(data) + 1) != data:
                return entry.name
    return None
