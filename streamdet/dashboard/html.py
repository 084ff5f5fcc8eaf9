"""Assembles the page as one HTML document: live, or a report that embeds its data and Plotly."""

import gzip
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from string import Template

import msgspec

from streamdet.dashboard.plots import Json

# Concatenated into one inline script, which the content security policy allows by its hash.
SCRIPT_NAMES = (
    "formatting",
    "address",
    "dom",
    "sources",
    "axis",
    "plots",
    "incidents",
    "report",
    "overview",
    "stream",
    "main",
)


@cache
def get_compressed_plotly() -> bytes:
    return _compress((files("plotly") / "package_data" / "plotly.min.js").read_bytes())


@cache
def render_live_page() -> bytes:
    return _render_document("connect-src 'self'; script-src 'self'", attachments={})


def render_report(report: Json) -> bytes:
    attachments = {
        "report-data": _compress(msgspec.json.encode(report)),
        "plotly-source": get_compressed_plotly(),
    }
    return _render_document("script-src blob:", attachments)


def _compress(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=6, mtime=0)


def _read_static_file(name: str) -> str:
    return (files("streamdet.dashboard") / "static" / name).read_text("utf-8")


def _render_document(source_directives: str, attachments: dict[str, bytes]) -> bytes:
    """`source_directives` ends with script-src. `attachments` maps element ids to gzip data."""
    script = '"use strict";\n' + "".join(_read_static_file(f"{name}.js") for name in SCRIPT_NAMES)
    script_hash = b64encode(sha256(script.encode()).digest()).decode()
    base_directives = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    policy = f"{base_directives}; {source_directives} 'sha256-{script_hash}'"
    # Base64 cannot contain "</script>", whatever the names in the data.
    data = "".join(
        f'<script type="application/gzip" id="{element_id}">{b64encode(content).decode()}</script>'
        for element_id, content in attachments.items()
    )
    template = Template(_read_static_file("page.html"))
    return template.substitute(
        policy=policy, style=_read_static_file("page.css"), data=data, script=script
    ).encode()
