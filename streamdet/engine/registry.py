"""Which streams exist, with which fields and settings, within the limits."""

from msgspec.structs import replace

from streamdet.aggregation import IntervalAggregator, count_derived_fields
from streamdet.config.detector import DetectorSettings
from streamdet.config.schema import Settings, matches_glob
from streamdet.detection.protocol import TooManyFieldsError
from streamdet.engine.aggregator import create_aggregator, get_aggregation_key
from streamdet.engine.stream import Stream, get_scorer_class
from streamdet.logs import LOG_FIELDS, LogState
from streamdet.records import FieldNames, RejectedInputError, create_default_field_names
from streamdet.sharding import Shard, get_shard_index

WIDTH_MISMATCHES_BEFORE_RESET = 100
# Of a stream whose aggregator has produced no row. The first row's fields replace it, since it has no value.
PLACEHOLDER_FIELDS = create_default_field_names(1)


class StreamRegistry:
    def __init__(self, settings: Settings, shard: Shard) -> None:
        self.shard = shard
        self.streams: dict[str, Stream] = {}
        self.bytes = 0  # counted against limits.memory_mb
        self._bytes_by_stream: dict[str, int] = {}
        self.set_settings(settings)

    def set_settings(self, settings: Settings) -> None:
        """Existing streams keep their settings until they are registered again."""
        self.settings = settings
        self._resolved_settings: dict[tuple[bool, ...], DetectorSettings] = {}

    def create_stream(
        self, name: str, names: FieldNames | None, width: int, *, is_log: bool = False
    ) -> Stream:
        self._check_new_stream(name, names)
        settings = self._resolve_settings(name, is_log=is_log)
        scorer_class = get_scorer_class(settings.method, is_log=is_log)
        self._check_size(name, width, scorer_class.estimate_bytes(width, settings))
        aggregator = create_aggregator(name, settings, LogState() if is_log else None)
        if isinstance(aggregator, IntervalAggregator):
            fields = PLACEHOLDER_FIELDS
        else:
            fields = names or create_default_field_names(width)
        stream = self.streams[name] = Stream(name, scorer_class(fields, settings), aggregator)
        self.update_memory_usage(stream)
        return stream

    def get_or_create_log(self, name: str) -> Stream:
        stream = self.streams.get(name) or self.create_stream(name, LOG_FIELDS, len(LOG_FIELDS), is_log=True)
        if not stream.log:
            raise RejectedInputError(
                "wrong_kind", f"{name!r} is a stream of rows; give the log a name of its own"
            )
        return stream

    def register_stream(self, stream: Stream) -> None:
        """Add or update a stream regardless of the limits, and give it the current settings."""
        is_log = stream.log is not None
        old_settings = stream.settings
        settings = self._resolve_settings(stream.name, is_log=is_log)
        if settings.timezone is None and old_settings.timezone is not None:
            settings = replace(settings, timezone=old_settings.timezone)  # that of its seasonal history
        scorer_class = get_scorer_class(settings.method, is_log=is_log)
        if scorer_class is type(stream.scorer):
            stream.scorer.apply_settings(settings)
        else:
            stream.replace_scorer(scorer_class(stream.fields, settings))
        if get_aggregation_key(settings) != get_aggregation_key(old_settings):
            stream.reset(LOG_FIELDS if is_log else PLACEHOLDER_FIELDS)
        elif settings != old_settings:
            stream.mark_unsaved()
            if isinstance(stream.aggregator, IntervalAggregator):
                stream.set_aggregator(
                    create_aggregator(stream.name, settings, stream.aggregator.export_state())
                )
        self.streams[stream.name] = stream
        self.update_memory_usage(stream)

    def remove_stream(self, stream: Stream) -> None:
        del self.streams[stream.name]
        self.bytes -= self._bytes_by_stream.pop(stream.name)

    def check_field_limits(self, stream: Stream, names: FieldNames | None, width: int) -> None:
        """Raise RejectedInputError if rows with new `names`, or another `width`, exceed a limit."""
        new_names = tuple(set(names).difference(stream.fields)) if names else ()
        self._check_names(new_names)
        field_count = len(stream.fields) + len(new_names) if names else width
        self._check_size(stream.name, width, stream.scorer.estimate_bytes(field_count, stream.settings))

    def check_field_change(self, stream: Stream, names: FieldNames | None, width: int) -> None:
        """Also count a mismatch of unnamed values, and reject them unless it has persisted."""
        self.check_field_limits(stream, names, width)
        if names:
            return
        # Unnamed values cannot be matched to fields, so the stream is reset only if they keep coming.
        stream.width_mismatch_count += 1
        if (
            stream.width_mismatch_count < WIDTH_MISMATCHES_BEFORE_RESET
            and stream.scorer.get_status().learnt_count
        ):
            raise RejectedInputError(
                "wrong_width",
                f"stream {stream.name!r}: expected {len(stream.fields)} values per row, received {width}",
            )

    def change_fields(self, stream: Stream, names: FieldNames | None, width: int) -> None:
        self.check_field_change(stream, names, width)
        if names:
            try:
                stream.add_fields(names, self.settings.limits.fields)
            except TooManyFieldsError as error:
                raise RejectedInputError("too_many_fields", f"{stream.name!r}: {error}") from None
        else:
            stream.reset(create_default_field_names(width))
        stream.width_mismatch_count = 0
        self.update_memory_usage(stream)

    def check_aggregator_fields(self, stream: Stream, known_count: int, new_names: FieldNames) -> None:
        self._check_names(new_names)
        width = (known_count + len(new_names)) * count_derived_fields(stream.settings)
        self._check_size(stream.name, width, stream.scorer.estimate_bytes(width, stream.settings))

    def _resolve_settings(self, name: str, *, is_log: bool) -> DetectorSettings:
        """Streams that match the same `[[stream]]` tables share one object."""
        key = (is_log, *(matches_glob(name, override["match"]) for override in self.settings.stream))
        if key not in self._resolved_settings:
            self._resolved_settings[key] = self.settings.resolve_detector_settings(name, is_log=is_log)
        return self._resolved_settings[key]

    def update_memory_usage(self, stream: Stream) -> None:
        size = stream.scorer.count_bytes()
        self.bytes += size - self._bytes_by_stream.get(stream.name, 0)
        self._bytes_by_stream[stream.name] = size

    def _check_new_stream(self, name: str, names: FieldNames | None) -> None:
        self._check_names((name, *(names or ())))
        if not self.shard.owns(name):
            index, count = self.shard
            raise RejectedInputError(
                "wrong_shard",
                f"{name!r} belongs to shard {get_shard_index(name, count)}/{count}, not {index}/{count}",
            )
        if len(self.streams) >= (limit := self.settings.limits.streams):
            raise RejectedInputError(
                "too_many_streams", f"{name!r} would be past the limit of {limit} streams"
            )

    def _check_size(self, name: str, width: int, size: int) -> None:
        limits = self.settings.limits
        if width > limits.fields:
            raise RejectedInputError(
                "too_many_fields", f"{name!r} has {width} fields; limits.fields is {limits.fields}"
            )
        if self.bytes - self._bytes_by_stream.get(name, 0) + size > limits.memory_mb << 20:
            raise RejectedInputError(
                "memory", f"{name!r} would take the streams past limits.memory_mb, {limits.memory_mb}"
            )

    def _check_names(self, names: FieldNames) -> None:
        max_length = self.settings.limits.name_length
        for name in names:
            if not 0 < len(name) <= max_length:
                raise RejectedInputError(
                    "bad_name", f"the name {name!r:.60} is not 1 to {max_length} characters long"
                )
            if not name.isascii() and name.encode(errors="replace").decode() != name:
                raise RejectedInputError("bad_name", f"the name {name!r:.60} is not valid Unicode")
