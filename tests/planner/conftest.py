import logging

import pytest


@pytest.fixture(autouse=True)
def no_turn_fails():
    """The planner survives a fault in one turn, and a test must not."""

    class Raiser(logging.Handler):
        def emit(self, record):
            raise record.exc_info[1]

    log, handler = logging.getLogger("extender.planner"), Raiser()
    log.addHandler(handler)
    yield
    log.removeHandler(handler)
