"""A script that leads the sandbox's process group, and ends it when standard input closes.

The sandbox holds the other end of that pipe, so this works even when the sandbox gets SIGKILL.
"""

import os
import shutil
import signal
import sys

if __name__ == "__main__":
    sys.stdin.buffer.read()
    group = os.getpgrp()
    if os.fork() == 0:
        os.setsid()  # Leave the group, to outlive it and remove its files.
        os.killpg(group, signal.SIGKILL)
        shutil.rmtree(sys.argv[1], ignore_errors=True)
    else:
        signal.pause()
