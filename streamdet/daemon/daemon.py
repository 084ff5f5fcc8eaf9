"""The composition root: it creates the daemon's parts, handles signals, and runs the worker's loop."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

import zmq

from streamdet.config.loader import get_state_directory
from streamdet.config.schema import Settings
from streamdet.daemon.control_commands import handle_control_request
from streamdet.daemon.http.metrics import DaemonCollector
from streamdet.daemon.http.server import HttpServer
from streamdet.daemon.inputs.ack_endpoint import answer_while_starting
from streamdet.daemon.inputs.base import InputResources
from streamdet.daemon.inputs.factory import open_input
from streamdet.daemon.inputs.pull import get_ack_endpoints
from streamdet.daemon.precompile import precompile_kernels
from streamdet.daemon.process import configure_logging, exempt_from_garbage_collection, notify_systemd
from streamdet.daemon.publisher import Publisher
from streamdet.daemon.reload import reload_settings
from streamdet.daemon.task_queue import TaskQueue
from streamdet.daemon.worker import Worker
from streamdet.logger import logger
from streamdet.sharding import UNSHARDED, Shard
from streamdet.storage.snapshot_store import SnapshotStore
from streamdet.transport.control import ControlServer
from streamdet.transport.curve import CurveAuthenticator

# A fit acquires the GIL about twenty times, and by default would wait 5 ms each time.
GIL_SWITCH_INTERVAL_SECONDS = 5e-5


class Daemon:
    # These exist from the call of on_ready onwards.
    worker: Worker
    http_server: HttpServer

    def __init__(self, load_settings: Callable[[], Settings], shard: Shard = UNSHARDED) -> None:
        self._load_settings = load_settings
        self._shard = shard
        self._is_compiling = False
        self._is_reload_requested = False
        self._is_stop_requested = False

    def run(self, on_ready: Callable[[], None] = lambda: None) -> None:
        """Serve until request_stop, SIGTERM or SIGINT. Must be called on the main thread."""
        with ExitStack() as stack:
            self._start(stack)
            on_ready()
            while not self._is_stop_requested:
                self.worker.run_once()
                if self._is_reload_requested:
                    self._is_reload_requested = False
                    reload_settings(self.worker, self._load_settings, self._input_resources)
            notify_systemd("STOPPING=1")
            self.worker.stop()
            logger.info("stopped")

    def request_stop(self) -> None:
        self._is_stop_requested = True

    def _start(self, stack: ExitStack) -> None:
        settings = self._load_settings()
        configure_logging(settings.log)
        tasks = stack.enter_context(closing(TaskQueue()))
        self._install_signal_handlers(stack, wakeup_fd=tasks.wakeup_writer.fileno())
        store = stack.enter_context(closing(SnapshotStore(get_state_directory(settings))))
        self.http_server = stack.enter_context(closing(HttpServer(settings.http.listen)))
        # Loaded before any input opens: exiting on unusable state would lose the messages already received.
        with exempt_from_garbage_collection():
            restored_streams = store.load(self._shard)

        context = zmq.Context()
        stack.callback(context.destroy)
        authenticator = stack.enter_context(closing(CurveAuthenticator(context)))
        publisher = Publisher(context, settings.output, authenticator)
        self.worker = stack.enter_context(closing(Worker(settings, self._shard, store, publisher, tasks)))
        self._input_resources = InputResources(context, authenticator, store.path).configure(settings)
        for input_settings in settings.input:
            self.worker.inputs.append(open_input(input_settings, self._input_resources))

        with answer_while_starting(get_ack_endpoints(self.worker.inputs)):
            precompile_kernels(report=self._on_compilation)
            self._is_compiling = False
            stack.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
            self.worker.start(restored_streams)
        gc.freeze()  # otherwise each full collection traverses numba's objects, and stalls the loop

        stack.enter_context(closing(ControlServer(store.path, partial(handle_control_request, self.worker))))
        self.http_server.attach_worker(self.worker, DaemonCollector(self.worker, authenticator))
        notify_systemd("READY=1")
        self._log_readiness()

    def _log_readiness(self) -> None:
        worker = self.worker
        logger.info(
            "ready: rows in at %s; flags out at %s; metrics at %s/metrics",
            ", ".join(source.endpoint for source in worker.inputs),
            worker.publisher.endpoint,
            self.http_server.url,
        )
        for endpoint in get_ack_endpoints(worker.inputs):
            logger.info("acknowledged rows in at %s", endpoint.endpoint)
        logger.info("the live page is at %s/", self.http_server.url)
        logger.info("%d streams restored from %s", len(worker.engine.streams), worker.checkpointer.store.path)

    def _install_signal_handlers(self, stack: ExitStack, wakeup_fd: int) -> None:
        previous_fd = signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
        stack.callback(signal.set_wakeup_fd, previous_fd)
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            previous_handler = signal.signal(signal_number, self._on_signal)
            stack.callback(signal.signal, signal_number, previous_handler)

    def _on_compilation(self, message: str) -> None:
        self._is_compiling = True
        logger.info(message)

    def _on_signal(self, signal_number: int, _frame: object) -> None:
        if signal_number == signal.SIGHUP:
            self._is_reload_requested = True
            return
        if self._is_compiling:
            if not zmq.zmq_poll([(source.poll_target, zmq.POLLIN) for source in self.worker.inputs], 0):
                os._exit(0)  # compilation cannot be interrupted, and no message would be lost
            logger.info("stopping after compilation, in order to score the messages already received")
        self.request_stop()
