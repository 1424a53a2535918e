"""Reads what a training run has logged, without its times."""

from stable_baselines3.common.monitor import load_results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def monitor_rows_in(folder):
    assert load_results(str(folder)).t.is_monotonic_increasing
    return {path.name: [row.split(",")[:2] for row in path.read_text().splitlines()[2:]] for path in folder.iterdir()}


def curves_in(folder):
    """With every point, also those that TensorBoard would hide as superseded."""
    events = EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()
    tags = set(events.Tags()["scalars"]) - {"time/fps"}
    return {tag: [(point.step, repr(point.value)) for point in events.Scalars(tag)] for tag in tags}
