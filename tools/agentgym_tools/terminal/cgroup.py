"""Whose lack of memory made the kernel kill a container's process: its own, or the host's."""

from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


def memory_cgroup(pid: int, container_id: str) -> Path | None:
    """None if it cannot be seen from here, as from inside another container."""
    try:
        lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    except OSError:
        return None
    paths = dict(line.split(":", 2)[1:] for line in lines)
    controller = "memory" if "memory" in paths else ""  # Version 2 names none.
    path = paths.get(controller, "")
    return ROOT / controller / path.lstrip("/") if container_id in path else None


def was_killed_for_host(cgroup: Path) -> bool:
    """Whether a process was killed for memory, although the cgroup never met its own limit."""
    try:
        if (events := cgroup / "memory.events").exists():
            counts = _counts(events)
            return counts["oom_kill"] > 0 and counts["oom"] == 0
        if not _counts(cgroup / "memory.oom_control")["oom_kill"]:
            return False
        # Version 1 counts no refusals, and its peak can fall a huge page short of the limit.
        limit = int((cgroup / "memory.limit_in_bytes").read_text())
        peaks = cgroup.glob("memory*.max_usage_in_bytes")  # One of them counts swap too.
        return max((int(each.read_text()) for each in peaks), default=limit) < limit - 2**22
    except OSError:  # It goes with its container.
        return False


def _counts(file: Path) -> dict[str, int]:
    return {name: int(count) for name, count in map(str.split, file.read_text().splitlines())}
