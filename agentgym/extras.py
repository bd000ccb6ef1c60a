"""Optional dependencies: finding them, and the command that installs each."""

import json
import os
import shlex
import shutil
import sys
from importlib import metadata, util
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement

from agentgym.errors import AgentGymError

# The modules by which each extra of pyproject.toml is known to be there.
EXTRAS = {
    "train": ("torch", "transformers", "peft", "matplotlib", "PIL"),
    "textarena": ("textarena",),
    "textworld": ("textworld_express",),
    "bfcl": ("bfcl_eval", "mpmath"),
    "alfworld": ("alfworld", "textworld", "fast_downward"),
    "code": ("math_verify", "pint", "reasoning_gym"),
    "search": ("tantivy", "filelock", "w3lib"),
    "web": ("playwright", "miniwob", "PIL"),
    "gui": ("playwright", "adbutils", "PIL"),
    "data": ("pyarrow", "datasets", "pandas"),
    "mcp": ("mcp",),
    "docker": ("docker", "filelock"),
    "ray": ("ray", "pyarrow", "pandas"),
    "tensorboard": ("tensorboard",),
    "wandb": ("wandb",),
}
# An extra cannot say --no-deps. bfcl-eval pins an old NumPy and needs torch, for parts that we do
# not use. What the rest of such an extra lists must have no dependencies either.
WITHOUT_DEPENDENCIES = {"bfcl": "bfcl-eval==2026.3.23"}
# The headless shell goes first: it has no windows or toolbars, so a context costs far less.
_CHROMIUMS = (
    *("chromium-headless-shell", "chrome-headless-shell"),
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable"),
)


def missing(extra: str) -> list[str]:
    # A mere folder named `docker` or `datasets` is found too, as a package with no origin.
    found = {module: util.find_spec(module) for module in EXTRAS[extra]}
    return [module for module, spec in found.items() if not (spec and spec.origin)]


def require(extra: str, only: str | None = None) -> None:
    if absent := [module for module in missing(extra) if only in (None, module)]:
        raise AgentGymError(
            f"This needs {', '.join(absent)}. Install it with: {install_command(extra)}"
        )


def requirements(extra: str | None) -> list[Requirement]:
    """What that extra adds. With None, what every install has."""
    declared = map(Requirement, metadata.requires("agentgym") or ())
    if extra is None:
        return [each for each in declared if not each.marker]
    found = [each for each in declared if each.marker and each.marker.evaluate({"extra": extra})]
    for each in found:
        each.marker = None
    return found


def install_command(extra: str) -> str:
    if alone := WITHOUT_DEPENDENCIES.get(extra):
        return pip_command("--no-deps", alone, *map(str, requirements(extra)))
    return pip_command(*(_origin(extra) or map(str, requirements(extra))))


def pip_command(*arguments: str) -> str:
    """It names this Python, whose environment need not be the shell's active one."""
    installer = [sys.executable, "-m", "pip", "install"]
    if not util.find_spec("pip") and _record("INSTALLER") == "uv":
        installer = ["uv", "pip", "install", "--python", sys.executable]
    return shlex.join([*installer, *arguments])


def _origin(extra: str) -> list[str] | None:
    """Where this copy came from, if it is still there. The name on PyPI is another project's."""
    origin = json.loads(_record("direct_url.json") or "{}")
    url = origin.get("url", "")
    if not url or (url.startswith("file:") and not Path(unquote(urlsplit(url).path)).exists()):
        return None
    if origin.get("dir_info", {}).get("editable"):
        return ["-e", f"{url}[{extra}]"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return [f"agentgym[{extra}] @ {url}"]


def _record(name: str) -> str:
    return (metadata.distribution("agentgym").read_text(name) or "").strip()


def require_java() -> str:
    """The one in `JAVA_HOME` if that is set, as Java's own tools have it."""
    home = os.environ.get("JAVA_HOME")
    if found := shutil.which(Path(home, "bin", "java") if home else "java"):
        return str(found)
    if home:
        raise AgentGymError(f"JAVA_HOME names '{home}', which has no bin/java.")
    raise AgentGymError(
        "TextWorldExpress needs Java, which is missing. Run: apt-get install default-jre-headless"
    )


def find_chromium() -> str | None:
    """None leaves it to Playwright, which may have downloaded one."""
    if named := os.environ.get("AGENTGYM_CHROMIUM"):
        if found := shutil.which(os.path.expanduser(named)):  # noqa: PTH111
            return found
        raise AgentGymError(f"AGENTGYM_CHROMIUM names '{named}', which is not a program.")
    return next(filter(None, map(shutil.which, _CHROMIUMS)), None)
