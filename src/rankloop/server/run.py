"""Starting and stopping the workers."""

import logging
import os
import signal
import socket
import tempfile
from contextlib import ExitStack

import msgspec
import uvicorn
from starlette.types import ASGIApp

from rankloop.core.errors import InputError
from rankloop.online.events import EventFolder
from rankloop.server.app import create_app
from rankloop.server.background import end_with_parent
from rankloop.server.metrics import SHARED_FOLDER
from rankloop.server.models import Models
from rankloop.server.settings import Settings

SHUTDOWN_SECONDS = 15
_SETTINGS = "RANKLOOP_WORKER_SETTINGS"


def prepare(settings: Settings) -> str:
    """Find a mistake while it can still be told plainly. Returns the server's address."""
    host, is_ipv6 = settings.host, ":" in settings.host
    try:
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        socket.create_server((host, settings.port), family=family).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {settings.port} of {host}: {error.strerror}. "
            "Choose another --port or --host."
        ) from error
    Models(settings.models)
    EventFolder.create(settings.data)
    return f"http://{f'[{host}]' if is_ipv6 else host}:{settings.port}"


def serve(settings: Settings) -> None:
    """Run until SIGINT or SIGTERM, then finish the requests in hand and seal the log."""
    os.environ[_SETTINGS] = msgspec.json.encode(settings).decode()
    # uvicorn raises the signal again once it has stopped, which would look like a failure.
    signal.signal(signal.SIGTERM, lambda *_: None)
    with ExitStack() as stack:
        if settings.workers > 1:
            shared = stack.enter_context(tempfile.TemporaryDirectory(prefix="rankloop-"))
            os.environ[SHARED_FOLDER] = shared
        uvicorn.run(
            f"{__name__}:{worker.__name__}",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
            timeout_worker_healthcheck=60,
        )


def worker() -> ASGIApp:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("rankloop").setLevel(logging.INFO)
    end_with_parent(signal.SIGTERM)
    return create_app(msgspec.json.decode(os.environ[_SETTINGS], type=Settings))
