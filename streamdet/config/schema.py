"""The settings schema and its defaults. docs/settings.md documents each key."""

import ipaddress
import math
import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from streamdet.config.detector import MAX_FIELDS, DetectorSettings
from streamdet.config.name_pattern import NamePattern
from streamdet.config.samples import SampleLayout, parse_dtype
from streamdet.config.validation import SettingsSection, parse_section
from streamdet.errors import SettingsError
from streamdet.records import DEFAULT_STREAM, FormatName
from streamdet.timestamps.durations import parse_duration
from streamdet.timestamps.zones import validate_timezone

PositiveInt = Annotated[int, Meta(ge=1)]
ACK_DISABLED = "off"  # as the value of ack_endpoint

MQTT_TLS_PORT = 8883
MQTT_ONLY_KEYS = ("credentials_file", "tls", "ca_file", "cert_file", "key_file", "client_id")
_MQTT_TOPIC_FILTER = re.compile(r"((\+|[^/+#]*)/)*(#|\+|[^/+#]*)")


def split_host_port(address: str) -> tuple[str, int]:
    """Parse HOST:PORT. The port `*` becomes 0, which binds any free port."""
    match = re.fullmatch(r"\[?(.*?)\]?:(\d{1,5}|\*)", address)
    if match is None or int(match[2].replace("*", "0")) > 65_535:
        raise ValueError(f"address {address!r} is not HOST:PORT")
    return match[1], int(match[2].replace("*", "0"))


def is_local_endpoint(endpoint: str) -> bool:
    scheme, _, address = endpoint.partition("://")
    if scheme == "ipc" and address:
        return True
    if scheme != "tcp":
        raise ValueError(f"endpoint {endpoint!r} is neither tcp://HOST:PORT nor ipc://PATH")
    host, _ = split_host_port(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", "lo")


class Endpoint(SettingsSection, frozen=True):
    endpoint: str
    bind: bool = True
    secret_key: str | None = None
    allowed_keys: tuple[str, ...] = ()
    server_key: str | None = None
    insecure: bool = False

    def __post_init__(self) -> None:
        self._validate_exposure(self.endpoint)
        if self.allowed_keys and self.server_key:
            raise ValueError(
                "allowed_keys (CURVE server) and server_key (CURVE client) are mutually exclusive"
            )
        if bool(self.secret_key) != bool(self.allowed_keys or self.server_key):
            raise ValueError("CURVE requires secret_key together with allowed_keys or server_key")

    def _validate_exposure(self, endpoint: str) -> None:
        if not is_local_endpoint(endpoint) and self.bind and not (self.secret_key or self.insecure):
            raise ValueError(
                f"{endpoint} is reachable from other machines; set CURVE keys or insecure = true"
            )


class InputSettings(Endpoint, frozen=True, kw_only=True):
    endpoint: str = "tcp://127.0.0.1:5555"
    socket: Literal["pull", "sub", "tcp", "mqtt"] = "pull"
    topics: tuple[str, ...] = ()
    format: FormatName = "json"
    stream: str = DEFAULT_STREAM
    timezone: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    dtype: str | None = None
    width: Annotated[int, Meta(ge=1, le=MAX_FIELDS)] | None = None
    order: Literal["C", "F"] = "C"
    rate: Annotated[float, Meta(ge=1e-3, le=1e7)] | None = None
    fields: tuple[str, ...] = ()
    queue: PositiveInt = 1000
    ack_endpoint: str | None = None
    credentials_file: str | None = None
    tls: bool | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    client_id: str | None = None
    mqtt_version: Literal["5", "3.1.1"] = "5"

    def __post_init__(self) -> None:
        if self.socket == "tcp":
            self._validate_plain_tcp()
        if self.socket == "mqtt":
            self._validate_mqtt()
        else:
            super().__post_init__()
            if keys := [key for key in MQTT_ONLY_KEYS if getattr(self, key)]:
                raise ValueError(f'{keys[0]} requires socket = "mqtt"')
        validate_timezone(self.timezone)
        if (self.timezone or self.date_order) and self.format != "log":
            raise ValueError('timezone and date_order require format = "log"')
        if self.topics and self.socket not in ("sub", "mqtt"):
            raise ValueError('topics requires socket = "sub" or "mqtt"')
        self._validate_ack_endpoint()
        self.get_sample_layout()

    def get_sample_layout(self) -> SampleLayout | None:
        if self.format != "samples":
            if self.dtype or self.width or self.rate or self.fields or self.order != "C":
                raise ValueError('dtype, width, order, rate and fields require format = "samples"')
            return None
        width = self.width or len(self.fields)
        if not (self.dtype and width and self.rate):
            raise ValueError('format = "samples" requires dtype, width and rate')
        if self.fields and not len(self.fields) == len(set(self.fields)) == width:
            raise ValueError(f"fields must be {width} distinct names; got {list(self.fields)!r:.200}")
        return SampleLayout(parse_dtype(self.dtype), width, self.order, self.rate, self.fields or None)

    def _validate_ack_endpoint(self) -> None:
        if self.ack_endpoint is None:
            return
        if self.socket != "pull" or not self.bind:
            raise ValueError('ack_endpoint requires socket = "pull" and bind = true')
        if self.ack_endpoint != ACK_DISABLED:
            self._validate_exposure(self.ack_endpoint)

    def get_broker_address(self) -> tuple[str, int]:
        host, port = split_host_port(self.endpoint.removeprefix("tcp://"))
        return host.strip("[]"), port

    def get_mqtt_session_key(self) -> tuple[str, ...]:
        """Return what tells this input's session from those of the daemon's other inputs."""
        return self.endpoint, self.client_id or "", self.format, self.stream

    def uses_tls(self) -> bool:
        if self.tls is not None:
            return self.tls
        return bool(self.ca_file or self.cert_file) or self.get_broker_address()[1] == MQTT_TLS_PORT

    def _validate_mqtt(self) -> None:
        # The message omits the endpoint, which may hold a password.
        if not re.fullmatch(r"tcp://(([\w-]{1,63}\.?)++|\[[\w:.%]+\]):[1-9]\d*", self.endpoint):
            raise ValueError(
                'socket = "mqtt" requires endpoint = "tcp://HOST:PORT"; see also tls and credentials_file'
            )
        if not self.topics:
            raise ValueError('socket = "mqtt" requires topics, such as topics = ["plant/#"]')
        for topic in self.topics:
            if not topic or not _MQTT_TOPIC_FILTER.fullmatch(topic):
                raise ValueError(f"topic {topic!r} is invalid: + and # must fill a level, and # must be last")
        if self.secret_key or self.allowed_keys or self.server_key:
            raise ValueError('socket = "mqtt" does not support CURVE; set tls = true')
        if (self.key_file and not self.cert_file) or (self.tls is False and (self.ca_file or self.cert_file)):
            raise ValueError("key_file requires cert_file, and cert_file and ca_file require tls")
        is_protected = is_local_endpoint(self.endpoint) or self.uses_tls()
        if self.credentials_file and not (is_protected or self.insecure):
            raise ValueError(
                f"the password for {self.endpoint} would be sent unencrypted; set tls or insecure = true"
            )

    def _validate_plain_tcp(self) -> None:
        if self.secret_key or self.allowed_keys or self.server_key:
            raise ValueError('socket = "tcp" does not support CURVE; bind it to loopback and use a tunnel')
        if self.bind and not is_local_endpoint(self.endpoint) and not self.insecure:
            raise ValueError(f"{self.endpoint} is reachable without authentication; set insecure = true")
        if self.order != "C":
            raise ValueError('order = "F" requires message boundaries, which socket = "tcp" lacks')


class OutputSettings(Endpoint, frozen=True, kw_only=True):
    endpoint: str = "tcp://127.0.0.1:5556"
    socket: Literal["pub", "push"] = "pub"
    publish: Literal["flags", "all"] = "flags"
    max_flags_per_second: PositiveInt = 1000


class StateSettings(SettingsSection, frozen=True):
    dir: str | None = None
    save_every: str = "60s"
    max_write_mb_per_second: PositiveInt = 20
    max_journal_mb: PositiveInt = 1024
    keep_incidents: str = "400d"
    max_incidents_mb: PositiveInt = 2048

    def __post_init__(self) -> None:
        parse_duration(self.save_every)
        parse_duration(self.keep_incidents)


class HttpSettings(SettingsSection, frozen=True):
    listen: str = "127.0.0.1:9555"

    def __post_init__(self) -> None:
        split_host_port(self.listen)


class MappingSettings(SettingsSection, frozen=True):
    pattern: str | tuple[str, ...] = ()
    name_key: str | None = None
    time_key: str | None = None
    quality_key: str | None = None
    good: tuple[str | int, ...] = ()
    take: tuple[str, ...] = ()
    leave: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.compile_patterns()

    def compile_patterns(self) -> list[NamePattern]:
        patterns = [self.pattern] if isinstance(self.pattern, str) else self.pattern
        return [NamePattern(pattern) for pattern in patterns]


class PrometheusSettings(SettingsSection, frozen=True):
    url: str | None = None
    queries: dict[str, str] = field(default_factory=dict)
    stream_label: str = "instance"
    step: str = "1m"
    since: str = "1d"
    delay: str = "10s"
    token_file: str | None = None
    headers: dict[str, str | int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch("[ -~]*", str(value)):
                raise ValueError(f"header {name!r} must have a one-word name and a printable ASCII value")
        if self.url and not re.match(r"https?://[^/]", self.url):
            raise ValueError("url must begin with http:// or https://")
        for key in ("step", "since", "delay"):
            if math.isinf(parse_duration(getattr(self, key))):
                raise ValueError(f"{key} must be finite; got {getattr(self, key)!r}")
        if parse_duration(self.step) < 0.001:
            raise ValueError(f"step must be at least 1ms; got {self.step!r}")


class Limits(SettingsSection, frozen=True):
    message_mb: Annotated[int, Meta(ge=1, le=1024)] = 16
    fields: Annotated[int, Meta(ge=1, le=MAX_FIELDS)] = MAX_FIELDS
    name_length: Annotated[int, Meta(ge=1, le=1024)] = 256
    streams: PositiveInt = 100_000
    memory_mb: PositiveInt = 8192


class LogSettings(SettingsSection, frozen=True):
    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "info"


class Settings(SettingsSection, frozen=True):
    state: StateSettings = field(default_factory=StateSettings)
    input: tuple[InputSettings, ...] = (InputSettings(),)
    output: OutputSettings = field(default_factory=OutputSettings)
    mapping: MappingSettings = field(default_factory=MappingSettings)
    prometheus: PrometheusSettings = field(default_factory=PrometheusSettings)
    http: HttpSettings = field(default_factory=HttpSettings)
    detector: DetectorSettings = field(default_factory=DetectorSettings)
    stream: tuple[dict[str, Any], ...] = ()
    limits: Limits = field(default_factory=Limits)
    log: LogSettings = field(default_factory=LogSettings)

    def __post_init__(self) -> None:
        # `[detector]` and `[[stream]]` are merged, so a key's prerequisite may be in any of these tables.
        tables = [msgspec.structs.asdict(self.detector), *self.stream]
        set_keys = {key for table in tables for key, value in table.items() if value and value != ("mean",)}
        for key in ("aggregate", "max_age"):
            if key in set_keys and "interval" not in set_keys:
                raise SettingsError(f"{key} requires interval")
        has_band_aggregate = any("bands" in str(table.get("aggregate")).lower() for table in tables)
        if "bands" in set_keys and not has_band_aggregate:
            raise SettingsError('bands requires "bands" in aggregate')

    def validate_streams_and_endpoints(self) -> None:
        for index, table in enumerate(self.stream):
            if not isinstance(table.get("match"), str):
                raise SettingsError(f'stream[{index}] requires a pattern, such as match = "pump-*"')
            detector_keys = {key: value for key, value in table.items() if key != "match"}
            parse_section(detector_keys, DetectorSettings, f"stream[{index}]")
        session_keys = [source.get_mqtt_session_key() for source in self.input if source.socket == "mqtt"]
        if len(set(session_keys)) < len(session_keys):
            raise SettingsError("two MQTT inputs would share a session; merge their topics or set client_id")
        sockets = [*(source for source in self.input if source.socket != "mqtt"), self.output]
        bound_endpoints = [section.endpoint for section in sockets if section.bind]
        for endpoint in bound_endpoints:
            if bound_endpoints.count(endpoint) > 1 and not endpoint.endswith(":*"):
                raise SettingsError(f"{endpoint} is bound twice")

    def resolve_detector_settings(self, name: str, *, is_log: bool = False) -> DetectorSettings:
        """Merge `[detector]` with each `[[stream]]` that matches `name`; later tables take precedence."""
        merged = msgspec.to_builtins(self.detector)
        for override in self.stream:
            if matches_glob(name, override["match"]):
                merged |= override | {"fields": merged["fields"] | override.get("fields", {})}
        merged.pop("match", None)
        return parse_section(merged, DetectorSettings).fill_defaults(is_log=is_log)


def matches_glob(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
