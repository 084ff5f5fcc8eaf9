"""Handles `streamdet mark`, on a thread of the control server."""

import time
from concurrent.futures import Future
from functools import partial
from typing import Any

from streamdet.daemon.incidents.recorder import COMMIT_TIMEOUT_SECONDS
from streamdet.daemon.worker import Worker
from streamdet.errors import ServiceError
from streamdet.incidents.record import IncidentRecord, Mark
from streamdet.logger import logger
from streamdet.storage.incident_store import IncidentStore

_EFFECTS = {"normal": "this behaviour is normal from now on", "fault": "its rows are kept out of the model"}


def handle_mark_request(worker: Worker, incident_id: str, mark: Mark) -> dict[str, Any]:
    recorder = worker.incidents
    try:
        with IncidentStore(recorder.directory, read_only=True) as store:
            record = recorder.find_record(store, incident_id.strip().lower())
        if record is None:
            return {"error": f"there is no incident {incident_id!r}; `streamdet incidents` lists them"}
        save = worker.tasks.call_and_wait(partial(_apply_mark, worker, record, mark))
    except (ServiceError, ValueError) as error:
        return {"error": f"cannot mark incident {incident_id!r}: {error}"}
    message = f"marked incident {record.id} of {record.stream!r} as {mark}"
    logger.info("%s", message)
    is_stored = recorder.writer.wait_until_attempted(COMMIT_TIMEOUT_SECONDS)
    if not is_stored or (save and not save.result()):
        return {"error": f"{message}, but could not save that; a restart may undo it"}
    return {
        "message": f"{message}: {_EFFECTS[mark] if save else 'the stream has expired, so no model changed'}"
    }


def _apply_mark(worker: Worker, record: IncidentRecord, mark: Mark) -> Future[bool] | None:
    """Run on the loop. Return the pending save of the stream, or None if it no longer exists."""
    worker.flush_engine()
    record = worker.incidents.history.refresh_record(record, time.time())
    stream = worker.engine.streams.get(record.stream)
    if stream:
        worker.engine.mark_incident(stream, record.incident, mark)
    worker.incidents.set_mark(record, mark)  # before the flush, so that a resulting event carries the mark
    worker.flush_engine()
    return worker.checkpointer.save_streams([stream]) if stream else None
