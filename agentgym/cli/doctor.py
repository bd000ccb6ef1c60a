import os
import platform
import shutil
from importlib import metadata

from agentgym import extras
from agentgym.errors import describe
from agentgym.registry import registrations
from agentgym.training import trainer_function


def doctor() -> None:
    """Show what is installed, and what to do about the rest."""
    free = shutil.disk_usage(".").free / 2**30
    lines = {
        "agentgym": f"{metadata.version('agentgym')}, {len(registrations())} environments",
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "machine": f"{os.cpu_count()} cores, {free:.0f} GiB of disk free",
    }
    for extra, modules in extras.EXTRAS.items():
        if absent := extras.missing(extra):
            lines[extra] = f"lacks {', '.join(absent)}. Run: {extras.install_command(extra)}"
        else:
            lines[extra] = ", ".join(f"{module} {metadata.version(module)}" for module in modules)
    if not extras.missing("train"):
        lines["device"] = _device()
    for name, text in lines.items():
        print(f"{name:<12} {text}")


def _device() -> str:
    try:
        description: str = trainer_function("describe_device")()
    except Exception as error:  # A broken install is what this command is for.
        return f"the trainer does not load: {describe(error)}"
    return description
