"""CURVE key files and the authentication of clients."""

import hashlib
import logging
import os
from pathlib import Path
from typing import Any

import zmq
import zmq.auth
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils import z85

from streamdet.config.schema import Endpoint
from streamdet.errors import SettingsError
from streamdet.logger import LogThrottle

Z85_KEY_LENGTH = 40


def write_key_pair(stem: Path) -> tuple[Path, Path]:
    """Write the public STEM.key and the owner-only STEM.key_secret, and return their paths."""
    public_path = Path(f"{stem}.key")
    secret_path = Path(f"{stem}.key_secret")
    for path in (public_path, secret_path):
        if path.exists():
            raise SettingsError(f"{path} already exists")
    stem.parent.mkdir(parents=True, exist_ok=True)
    os.close(os.open(secret_path, os.O_CREAT | os.O_EXCL, 0o600))
    zmq.auth.create_certificates(stem.parent, stem.name)
    return public_path, secret_path


def read_key(path: str | Path, *, secret: bool = False) -> bytes:
    try:
        public_key, secret_key = zmq.auth.load_certificate(path)
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read the key file {path}: {error}") from None
    key = secret_key if secret else public_key
    if key is None or len(key) != Z85_KEY_LENGTH or not set(key) <= set(z85.Z85CHARS):
        key_type = "secret" if secret else "public"
        raise SettingsError(f"{path} contains no {key_type} key; create a key pair with `streamdet keygen`")
    return key


def load_allowed_keys(settings: Endpoint) -> set[bytes]:
    """Return the keys in settings.allowed_keys. Also validate the endpoint's other key files."""
    if settings.secret_key:
        read_key(settings.secret_key, secret=True)
    if settings.server_key:
        read_key(settings.server_key)
    paths: list[Path] = []
    for entry in map(Path, settings.allowed_keys):
        paths += entry.glob("*.key") if entry.is_dir() else [entry]
    return set(map(read_key, paths))


def get_zap_domain(settings: Endpoint) -> str:
    """Return the name by which the ZAP handler finds the allowed keys. An ack_endpoint shares its input's."""
    return hashlib.sha256(repr(settings.allowed_keys).encode()).hexdigest()


class CurveAuthenticator:
    """Enforces allowed_keys. Without it, libzmq accepts any client that knows the server's public key."""

    def __init__(self, context: zmq.Context[Any]) -> None:
        self.allowed_keys_by_domain: dict[str, set[bytes]] = {}
        self.refused_count = 0
        self._context = context
        self._log_throttle = LogThrottle(max_lines_per_minute=3)
        self._zap_handler: ThreadAuthenticator | None = None

    def register_endpoint(self, settings: Endpoint) -> None:
        domain = get_zap_domain(settings)
        self.allowed_keys_by_domain[domain] = load_allowed_keys(settings)
        if self._zap_handler is None:
            self._zap_handler = ThreadAuthenticator(self._context)
            self._zap_handler.start()
        self._zap_handler.configure_curve_callback(domain, self)

    def callback(self, domain: str, key: bytes) -> bool:
        """Return whether the client's key is allowed. pyzmq calls this method by name."""
        if key in self.allowed_keys_by_domain.get(domain, ()):
            return True
        self.refused_count += 1
        message = f"refused the CURVE key {key.decode()}, which is not in allowed_keys"
        self._log_throttle.log(logging.WARNING, "refused keys", message)
        return False

    def close(self) -> None:
        if self._zap_handler:
            self._zap_handler.stop()


def get_curve_options(settings: Endpoint, authenticator: CurveAuthenticator | None) -> dict[str, Any]:
    """Return the socket options of a CURVE server or client, or none if settings has no keys."""
    if settings.secret_key and settings.allowed_keys and authenticator:
        authenticator.register_endpoint(settings)
        return {
            "curve_secretkey": read_key(settings.secret_key, secret=True),
            "curve_server": True,
            "zap_domain": get_zap_domain(settings).encode(),
        }
    if settings.secret_key and settings.server_key:
        return {
            "curve_publickey": read_key(settings.secret_key),
            "curve_secretkey": read_key(settings.secret_key, secret=True),
            "curve_serverkey": read_key(settings.server_key),
        }
    return {}
