"""Which columns of a Spark frame are the stream, the time and the fields."""

from collections.abc import Iterator

from pyspark.sql import Column, DataFrame, functions, types

from streamdet.config.detector import MAX_FIELDS
from streamdet.records import DEFAULT_STREAM, FieldNames
from streamdet.timestamps.epoch import MAX_EPOCH_SECONDS

WATERMARKED = "watermarked"


def select_input_columns(
    frame: DataFrame, stream: str | None, time: str | None
) -> tuple[DataFrame, FieldNames]:
    """Return the columns stream, time in seconds, seq and a double for each field, and the field names."""
    stream_column = _find_column(frame, stream, "stream")
    time_column = _find_column(frame, time, "time")
    other_columns = [column for column in frame.schema if column not in (stream_column, time_column)]
    seq = next((column for column in other_columns if column.name == "seq"), None)
    field_columns = list(_list_fields([column for column in other_columns if column is not seq]))
    if not field_columns:
        raise ValueError(f"no column holds numbers; cast the fields first: {frame.dtypes!r:.300}")
    names = tuple(name for name, _ in field_columns)
    if len(names) > MAX_FIELDS:
        raise ValueError(f"{len(names)} columns hold numbers, and a stream has at most {MAX_FIELDS} fields")
    if len(set(names)) < len(names):
        raise ValueError(f"two columns have the same name, {max(names, key=names.count)!r}")

    null = functions.lit(None).cast("double")
    columns = [
        _convert_to_stream_name(stream_column).alias("stream"),
        (_convert_to_seconds(time_column) if time_column else null).alias("time"),
        (_get_column(seq).try_cast("double") if seq else null).alias("seq"),
        # By number, since Spark reads a dot in a name as a path.
        *(values.cast("double").alias(f"f{index}") for index, (_, values) in enumerate(field_columns)),
    ]
    if frame.isStreaming and time_column and "spark.watermarkDelayMs" in time_column.metadata:
        columns.append(_get_column(time_column).alias(WATERMARKED))
    return frame.select(*columns), names


def _find_column(frame: DataFrame, name: str | None, role: str) -> types.StructField | None:
    if name is None:
        return None
    for column in sorted(frame.schema, key=lambda column: column.name != name):
        if column.name.lower() == name.lower():
            return column
    raise ValueError(f"there is no column {name!r}; give {role}= one of {frame.columns!r:.200}, or None")


def _get_column(column: types.StructField) -> Column:
    return functions.col("`{}`".format(column.name.replace("`", "``")))


def _list_fields(
    columns: list[types.StructField], parent: Column | None = None, prefix: str = ""
) -> Iterator[tuple[str, Column]]:
    """Yield each field's name and column. Nested names are joined with dots, without a leading `values`."""
    for column in columns:
        values = _get_column(column) if parent is None else parent.getField(column.name)
        if isinstance(column.dataType, types.StructType):
            is_values_struct = parent is None and column.name == "values"
            yield from _list_fields(
                column.dataType.fields, values, "" if is_values_struct else f"{prefix}{column.name}."
            )
        elif isinstance(column.dataType, types.NumericType | types.BooleanType):
            yield prefix + column.name, values


def _convert_to_stream_name(column: types.StructField | None) -> Column:
    default = functions.lit(DEFAULT_STREAM)
    if column is None:
        return default
    name = functions.make_valid_utf8(_get_column(column).cast("string"))
    return functions.when(name != "", name).otherwise(default)


def _convert_to_seconds(column: types.StructField) -> Column:
    """An invalid time becomes null, since an error would fail the query at every restart."""
    if not isinstance(column.dataType, types.NumericType):
        return functions.unix_micros(_get_column(column).try_cast("timestamp")) / 1e6
    number = _get_column(column).cast("double")
    units = (1.0, 1e3, 1e6, 1e9)
    return functions.coalesce(
        *(functions.when(functions.abs(number) < MAX_EPOCH_SECONDS * unit, number / unit) for unit in units)
    )
