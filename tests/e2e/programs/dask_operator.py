"""Dask's operator as its image runs it, except that it can reach only loopback.

To retire workers or check for idleness it would call a scheduler's Service, which no sandbox has.
"""

import runpy
import sys


def keep_to_loopback(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyaddr", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in (None, "127.0.0.1", b"127.0.0.1", "::1"):
        print(f"kept from reaching {host!r}", file=sys.stderr, flush=True)
        raise PermissionError(f"{host!r} is not loopback")


sys.addaudithook(keep_to_loopback)
sys.argv[1:] = ["run", "--module=dask_kubernetes.operator.controller", "--all-namespaces"]
runpy.run_module("kopf", run_name="__main__")
