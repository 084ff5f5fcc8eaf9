"""Prometheus's text format.

prometheus_client takes over a second for the 90,000 lines of 10,000 streams, so they are formatted here.
"""

from collections.abc import Iterable

from streamdet.daemon.pacing import iterate_with_pauses

_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Samples = Iterable[tuple[str, float]]  # formatted labels and value
Family = tuple[str, str, Samples]  # name, help text and samples


def format_family(name: str, help_text: str, samples: Samples) -> bytes:
    name = f"streamdet_{name}"
    metric_type = "counter" if name.endswith("_total") else "gauge"
    lines = [f"{name}{{{labels}}} {value}\n" for labels, value in iterate_with_pauses(samples)]
    return f"# HELP {name} {help_text}\n# TYPE {name} {metric_type}\n{''.join(lines)}".encode()


def format_labels(**labels: str) -> str:
    return ",".join([f'{name}="{value.translate(_LABEL_ESCAPES)}"' for name, value in labels.items()])
