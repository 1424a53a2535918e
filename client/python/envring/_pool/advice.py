"""Whether a pool would be faster on fewer workers. explain() and `envring bench` both ask here."""

from typing import Any

from envring import _core

# A longer step hides the switch between processes, and the caches that it leaves cold.
_LONG_STEP_SECONDS = 0.002


def on_workers(stats: dict[str, Any]) -> tuple[int | None, str]:
    """The number of workers to ask for, or None for no change, and the words for it."""
    cores, steps = _core.usable_cores(), stats["steps_per_second"] * stats["window_seconds"]
    if len(stats["workers"]) <= cores:
        return None, ""
    if not steps or not stats["slowest_env_seconds"]:
        return None, "Ask again after some steps, to learn whether fewer workers would be faster."
    computing = stats["env_cpu_seconds"] / steps
    if computing > _LONG_STEP_SECONDS or computing < 0.25 * stats["slowest_env_seconds"]:  # such an env mostly waits
        return None, ""
    return cores, f"If your envs and wrappers share no global state, pass workers={cores}: one for each core."
