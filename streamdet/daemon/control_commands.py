"""Handles control requests on the control server's threads, passing streams to the loop in batches."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from itertools import batched
from operator import attrgetter
from typing import Any

from streamdet.config.schema import matches_glob
from streamdet.daemon.mark_command import handle_mark_request
from streamdet.daemon.worker import Worker
from streamdet.engine.hints import get_single_field_warnings
from streamdet.engine.model_description import describe_model
from streamdet.engine.status import StreamStatus, get_status
from streamdet.engine.stream import Stream
from streamdet.logger import logger
from streamdet.transport.control import Request

STREAMS_PER_BATCH = 32


def handle_control_request(worker: Worker, request: Request) -> dict[str, Any]:
    if request.action == "mark":
        return handle_mark_request(worker, request.incident_id, request.mark)
    streams = _find_streams(worker, request)
    outcomes: dict[str, str] = {}  # by stream
    statuses: list[StreamStatus] = []
    is_saved = True
    for batch in batched(streams, STREAMS_PER_BATCH, strict=False):
        batch_statuses, save = worker.tasks.call_and_wait(
            partial(_execute_command, worker, request, batch, outcomes)
        )
        statuses += batch_statuses
        if save:
            is_saved &= save.result()
    if request.action != "status":
        logger.info("%s %r: %d streams", request.action, request.pattern, len(streams))
    if not is_saved:
        return {"error": f"{request.action} took effect, but could not be saved; a restart may undo it"}
    reply: dict[str, Any] = {"streams": statuses, "notes": get_daemon_notes(worker)}
    if outcomes:
        reply["outcomes"] = outcomes
    if request.describes_model and (stream := worker.engine.streams.get(request.pattern)):
        reply["learnt"] = describe_model(worker.tasks.call_and_wait(lambda: stream.scorer.summarize_model()))
    return reply


def get_daemon_notes(worker: Worker) -> list[str]:
    """Return the warnings that concern the daemon as a whole, and no single stream."""
    engine = worker.engine
    notes = list(get_single_field_warnings(list(engine.streams.values())))
    if not engine.streams:
        endpoints = ", ".join(source.endpoint for source in worker.inputs)
        notes.append(f"no row has been accepted yet; inputs: {endpoints}")
    for reason, message in list(worker.last_rejections.items()):
        notes.append(f"refused as {reason}: {engine.rejected[reason]:,}, most recently: {message}")
    if worker.publisher.unsent_messages:
        endpoint = worker.publisher.endpoint
        notes.append(f"no reader receives the PUSH output at {endpoint}; input pauses when its queue is full")
    if failure_count := worker.checkpointer.failure_count:
        notes.append(f"{failure_count:,} snapshots could not be written; see the log")
    if error := worker.journal.error:
        notes.append(f"rows are not being acknowledged: {error}")
    if store_error := worker.incidents.writer.last_error:
        notes.append(f"incidents are published, but not stored: {store_error}")
    if not worker.is_last_reload_successful:
        notes.append("the last reload failed, so the previous settings still apply; see the log")
    return notes


def _find_streams(worker: Worker, request: Request) -> list[Stream]:
    """Return the matching streams by name. For a command, an exact match takes precedence over a glob."""
    streams = worker.engine.streams
    if request.action != "status" and (exact_match := streams.get(request.pattern)):
        return [exact_match]
    matches = [stream for stream in list(streams.values()) if matches_glob(stream.name, request.pattern)]
    return sorted(matches, key=attrgetter("name"))


def _execute_command(
    worker: Worker, request: Request, streams: Sequence[Stream], outcomes: dict[str, str]
) -> tuple[list[StreamStatus], Future[bool] | None]:
    """Run on the loop. Return the streams' statuses, and the pending save if the command changes them.

    A command that says what it acted on adds that to `outcomes`.
    """
    assert request.action != "mark"
    if request.action == "status":
        return list(map(get_status, streams)), None
    for stream in streams:
        until = time.time() + request.seconds
        if outcome := worker.engine.apply_command(stream, request.action, until, request.then_accept):
            outcomes[stream.name] = outcome
    worker.flush_engine()
    return list(map(get_status, streams)), worker.checkpointer.save_streams(streams)
