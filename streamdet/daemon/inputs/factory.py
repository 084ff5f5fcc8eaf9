"""The input class for each value of the `socket` setting."""

from collections.abc import Callable

from streamdet.config.schema import InputSettings
from streamdet.daemon.inputs.base import Input, InputResources
from streamdet.daemon.inputs.mqtt import MqttInput
from streamdet.daemon.inputs.pull import PullInput
from streamdet.daemon.inputs.tcp import TcpInput
from streamdet.daemon.inputs.zeromq import ZmqInput

INPUT_CLASSES: dict[str, Callable[[InputSettings, InputResources], Input]] = {
    "pull": PullInput,
    "sub": ZmqInput,
    "tcp": TcpInput,
    "mqtt": MqttInput,
}


def open_input(settings: InputSettings, resources: InputResources) -> Input:
    return INPUT_CLASSES[settings.socket](settings, resources)
