"""Applies new settings to a running worker atomically: an error leaves the old settings in effect."""

from collections.abc import Callable
from contextlib import ExitStack, closing

from msgspec.structs import replace

from streamdet.config.loader import get_state_directory
from streamdet.config.schema import Settings
from streamdet.daemon.inputs.base import InputResources
from streamdet.daemon.inputs.factory import open_input
from streamdet.daemon.process import configure_logging
from streamdet.daemon.worker import Worker
from streamdet.errors import ServiceError, SettingsError
from streamdet.logger import logger
from streamdet.transport.curve import get_zap_domain, load_allowed_keys


def reload_settings(worker: Worker, load_settings: Callable[[], Settings], resources: InputResources) -> None:
    try:
        _apply_settings(worker, load_settings(), resources)
    except (SettingsError, ServiceError, OSError) as error:
        worker.is_last_reload_successful = False
        logger.error("the settings were not reloaded, and nothing changed: %s", error)
    else:
        worker.is_last_reload_successful = True
        logger.info("settings reloaded")


def _check_reloadable(old: Settings, new: Settings) -> None:
    """Raise SettingsError if new differs from old in a setting that requires a restart."""
    reloadable_output = replace(
        old.output, publish=new.output.publish, max_flags_per_second=new.output.max_flags_per_second
    )
    unbound_endpoints = {source.endpoint for source in old.input if source.bind and source not in new.input}
    bound_endpoints = {source.endpoint for source in new.input if source.bind and source not in old.input}
    # The new input opens before the old one closes, and a broker allows one connection for each session.
    mqtt_inputs = {source for source in (*old.input, *new.input) if source.socket == "mqtt"}
    mqtt_session_keys = {source.get_mqtt_session_key() for source in mqtt_inputs}
    changes = {
        "an MQTT input that keeps its session": len(mqtt_session_keys) < len(mqtt_inputs),
        "http.listen": new.http != old.http,
        "state.dir": get_state_directory(new) != get_state_directory(old),
        "the output's socket": new.output != reloadable_output,
        "a bound input that keeps its endpoint": bool(unbound_endpoints & bound_endpoints),
    }
    for setting, has_changed in changes.items():
        if has_changed:
            raise SettingsError(f"a change to {setting} requires a restart")


def _apply_settings(worker: Worker, new: Settings, resources: InputResources) -> None:
    old = worker.settings
    _check_reloadable(old, new)
    allowed_keys = {
        get_zap_domain(endpoint): load_allowed_keys(endpoint) for endpoint in (*new.input, new.output)
    }
    resources = resources.configure(new)
    with ExitStack() as rollback:
        new_inputs = [
            rollback.enter_context(closing(open_input(settings, resources)))
            for settings in new.input
            if settings not in old.input
        ]
        rollback.pop_all()

    # No step below can fail.
    worker.remove_inputs([source for source in worker.inputs if source.settings not in new.input])
    worker.inputs = worker.inputs + new_inputs
    worker.apply_settings(new)
    resources.authenticator.allowed_keys_by_domain = allowed_keys
    configure_logging(new.log)
    for source in new_inputs:
        logger.info("rows in at %s", source.endpoint)
