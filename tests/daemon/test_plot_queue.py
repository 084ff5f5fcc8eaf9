import math
from types import SimpleNamespace

from streamdet.daemon.incidents.plot_queue import (
    BURST_DELAY_SECONDS,
    MAX_BATCH_PLOTS,
    MAX_EXCERPT_BYTES,
    PlotQueue,
)
from streamdet.dashboard.incident_history import IncidentUpdate


def add_update(queue, incident_id, now, size_bytes=1):
    update = IncidentUpdate(SimpleNamespace(id=incident_id), SimpleNamespace(nbytes=size_bytes, time=now))
    queue.add_update(update, now)
    return update


def test_isolated_plot_is_due_at_once_and_those_of_a_burst_are_spread():
    queue = PlotQueue()
    first, second, third = (add_update(queue, str(now), now) for now in (10.0, 10.1, 10.2))
    assert queue.list_due_updates(10.0) == [first]
    queue.remove_update(first)
    assert queue.get_due_time() == 10.1 + BURST_DELAY_SECONDS
    assert queue.list_due_updates(queue.get_due_time()) == [second]
    later = add_update(queue, "later", 11.0)
    assert queue.list_due_updates(11.0) == [second, third, later]


def test_replacement_keeps_the_due_time_and_outlives_the_commit_of_its_predecessor():
    queue = PlotQueue()
    opened = add_update(queue, "a", 10.0)
    closed = add_update(queue, "a", 10.01)
    queue.remove_update(opened)
    assert queue.list_due_updates(10.01) == [closed]
    queue.remove_update(closed)
    assert (len(queue), queue.get_due_time()) == (0, math.inf)


def test_full_batch_does_not_wait():
    queue = PlotQueue()
    updates = [add_update(queue, str(index), 10.0) for index in range(MAX_BATCH_PLOTS + 5)]
    assert queue.list_due_updates(10.0) == updates[:MAX_BATCH_PLOTS]


def test_plots_past_the_size_limit_are_dropped_until_there_is_room():
    queue = PlotQueue()
    large = add_update(queue, "large", 10.0, MAX_EXCERPT_BYTES)
    add_update(queue, "dropped", 11.0)
    queue.remove_update(large)
    kept = add_update(queue, "kept", 12.0)
    assert queue.list_due_updates(math.inf) == [kept]
