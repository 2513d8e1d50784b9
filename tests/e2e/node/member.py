"""The program of a gang's member. It greets the peers that its arguments name, and runs on."""

import signal
import socket
import sys
import threading
import time
from pathlib import Path

PORT = 7000


def stop(number, _):
    Path("/dev/termination-log").write_text(f"saved on {signal.Signals(number).name}")
    sys.exit(128 + number)


def answer(server):
    while True:
        with server.accept()[0] as connection:
            connection.sendall(socket.gethostname().encode())


def greet(peer):
    while True:
        try:
            with socket.create_connection((peer, PORT), timeout=10) as connection:
                return f"{connection.recv(100).decode()} at {connection.getpeername()[0]}"
        except OSError:
            time.sleep(1)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, stop)
    threading.Thread(target=answer, args=[socket.create_server(("", PORT))], daemon=True).start()
    for peer in sys.argv[1:]:
        print("reached", greet(peer), flush=True)
    signal.pause()
