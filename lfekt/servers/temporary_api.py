"""Prefect's API without its UI and scheduler, on the port given: the server of a single run."""

import gc
import os
import sys

if __name__ == "__main__":
    gc.disable()  # the imports make a million objects and no garbage: this saves a quarter of the start
    import uvicorn
    from prefect.server.api.server import create_app

    from lfekt.servers.process import HOST

    app = create_app(ephemeral=True)
    gc.freeze()
    gc.enable()
    uvicorn.run(app, host=HOST, port=int(sys.argv[1]), log_level="error", lifespan="on")
    os._exit(0)  # the database is closed, and unloading the modules takes a second
