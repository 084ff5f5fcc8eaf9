"""Scores rows without changing a stream, on a copy of its state that is reused from call to call."""

import numpy as np

from streamdet.detection.state import layout
from streamdet.detection.state.layout import Records
from streamdet.detection.state.stream_state import StreamState
from streamdet.detection.verdicts import VerdictBatch
from streamdet.detection.windowed.pool import score_batch

# A STREAM record ends with its configuration and its array references, which scoring does not change.
_CONFIG_BYTES = slice(layout.STREAM_OFFSETS["config"], None)
_SAVED_BYTES = slice(layout.SAVED_STREAM_BYTES)


def _view_bytes(records: Records) -> memoryview:
    return memoryview(records.reshape(-1).view(np.uint8))


class ReusablePreview:
    """Creating a preview takes many times as long as scoring a row, and refreshing one does not."""

    def __init__(self, state: StreamState) -> None:
        self._preview = preview = state.create_preview()
        self._addresses = np.array([preview.address], np.int64)
        self._source_record = state.stream
        self._source_config = state.view_record()[_CONFIG_BYTES]
        self._original_config = self._source_config.tobytes()
        # Pairs of source and target, for all that the preview does not share with `state`.
        self._copies = [(state.view_record()[_SAVED_BYTES], preview.view_record()[_SAVED_BYTES])]
        self._copies += [
            (_view_bytes(getattr(state, name)), _view_bytes(getattr(preview, name)))
            for name in layout.ARRAY_NAMES
            if getattr(state, name) is not getattr(preview, name)
        ]

    def is_valid_for(self, state: StreamState) -> bool:
        """Whether `state` still has the configuration and the arrays that this was created from."""
        return state.stream is self._source_record and self._source_config.tobytes() == self._original_config

    def score_batch(self, batch: VerdictBatch) -> None:
        for source, target in self._copies:
            target[:] = source
        score_batch(self._addresses, batch, on_pause=lambda _: None)
