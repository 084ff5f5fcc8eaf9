"""Robust anomaly detection for sensor streams."""

from streamdet import integrations as integrations

# numba takes half a second to import, which `--help` and producers should not pay.
lazy from streamdet.api import Detector
lazy from streamdet.client.rejections import RejectedRowsError
lazy from streamdet.client.sender import Sender
lazy from streamdet.detection.verdicts import Verdicts
lazy from streamdet.mcd import Fit, fast_mcd

__all__ = ["Detector", "Fit", "RejectedRowsError", "Sender", "Verdicts", "fast_mcd"]
