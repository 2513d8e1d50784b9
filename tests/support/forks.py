"""Starts Berth hundreds of times without the second that each start would spend on imports.

Each is still a process of its own, forked from one that has loaded the modules. The tests in
tests/program start it from nothing, as users do.
"""

import multiprocessing
import os
import subprocess
import sys
import threading
from multiprocessing import connection

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "berth.cli", "berth.config.apply", "berth.server.server"])
_STATUSES = threading.Lock()
"""An exit status can be read only once, and starting a process reads those of all the others."""


class Fork:
    """`berth` with these arguments. It has as much of `Popen` as the sandbox uses."""

    def __init__(self, arguments, files, env, cwd, group=None):
        """`files` are the paths of its input, its output and its errors."""
        self.args = list(map(str, arguments))
        given = self.args, files, env, cwd, group
        self._process = _FORKS.Process(target=_main, args=given, daemon=True)
        with _STATUSES:
            self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        with _STATUSES:
            return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self):
        connection.wait([self._process.sentinel])
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def popen(command, **options):
    """In place of `subprocess.Popen`, as the sandbox calls it."""
    if list(command[:4]) != [sys.executable, "-P", "-m", "berth"]:
        return subprocess.Popen(command, **options)
    files = os.devnull, options["stdout"].name, options["stderr"].name
    return Fork(command[4:], files, options["env"], options["cwd"], options["process_group"])


def _main(arguments, files, env, cwd, group):
    from berth.cli import main

    if group:
        os.setpgid(0, group)
    for number, path in enumerate(files):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND), number)
    sys.stdin, sys.argv = os.fdopen(0), ["berth", *arguments]
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd or ".")
    main()
