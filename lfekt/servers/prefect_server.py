"""Prefect's server, for local clients alone: `python -m lfekt.servers.prefect_server PORT [temporary]`.

A temporary one serves a single run, and has no UI or scheduler.
"""

import gc
import os
import re
import sys

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from lfekt.servers.process import HOST

_LOCAL = re.compile(rb"(http://)?(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)


def local_only(app: ASGIApp) -> ASGIApp:
    """A web page can point its own name at 127.0.0.1, and CORS does not cover its WebSockets."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        named = [value for name, value in scope.get("headers", ()) if name in (b"host", b"origin")]
        if all(map(_LOCAL.fullmatch, named)):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await PlainTextResponse(f"This server answers only as {HOST}.", 403)(scope, receive, send)

    return guarded


if __name__ == "__main__":
    gc.disable()  # the imports make a million objects and no garbage: this saves a quarter of the start
    import uvicorn
    from prefect.server.api.server import create_app

    served = local_only(create_app(ephemeral="temporary" in sys.argv))
    gc.freeze()
    gc.enable()
    uvicorn.run(served, host=HOST, port=int(sys.argv[1]), log_level="error", lifespan="on")
    os._exit(0)  # the database is closed, and unloading the modules takes a second
