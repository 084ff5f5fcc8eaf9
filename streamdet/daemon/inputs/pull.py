"""A PULL input. If it is bound, it has an endpoint for acknowledged delivery beside it."""

from msgspec.structs import replace

from streamdet.config.schema import ACK_DISABLED, InputSettings
from streamdet.daemon.inputs.ack_endpoint import AckEndpoint
from streamdet.daemon.inputs.base import Input, InputResources
from streamdet.daemon.inputs.zeromq import ZmqInput
from streamdet.errors import ServiceError
from streamdet.logger import logger
from streamdet.transport.delivery import get_default_ack_endpoint


def _get_port_or_path(endpoint: str) -> str:
    return endpoint.rpartition(":")[2]


class PullInput(ZmqInput):
    def __init__(self, settings: InputSettings, resources: InputResources) -> None:
        self.ack_endpoint: AckEndpoint | None = None
        if not settings.bind or settings.ack_endpoint == ACK_DISABLED:
            super().__init__(settings, resources)
            return
        # ack_endpoint is bound first, so that a client which reaches only the input knows that there is none.
        # That is impossible if the system chooses the input's port, but then no client knows the port yet.
        problem = self._bind_ack_endpoint(settings, settings.endpoint, resources)
        super().__init__(settings, resources)
        if problem and self.endpoint != settings.endpoint:
            problem = self._bind_ack_endpoint(settings, self.endpoint, resources)
        if problem:
            logger.warning("rows sent to %s are not acknowledged: %s", self.endpoint, problem)

    def close(self) -> None:
        super().close()
        if self.ack_endpoint:
            self.ack_endpoint.close()

    def _bind_ack_endpoint(
        self, settings: InputSettings, input_endpoint: str, resources: InputResources
    ) -> str | None:
        """Return the reason if it fails."""
        endpoint = settings.ack_endpoint or get_default_ack_endpoint(input_endpoint)
        if endpoint is None:
            return "its port is too high for the default ack_endpoint"
        reserved_ports = set(map(_get_port_or_path, resources.reserved_endpoints)) - {"*", "0"}
        if _get_port_or_path(endpoint) in reserved_ports:
            return f"ack_endpoint {endpoint} conflicts with an input"
        try:
            self.ack_endpoint = AckEndpoint(replace(settings, endpoint=endpoint), resources)
        except ServiceError as error:
            return f"ack_endpoint: {error}"
        return None


def get_ack_endpoints(inputs: list[Input]) -> list[AckEndpoint]:
    return [source.ack_endpoint for source in inputs if isinstance(source, PullInput) and source.ack_endpoint]
