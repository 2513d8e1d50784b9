import logging

import pytest


@pytest.fixture(autouse=True)
def planner_errors():
    """The planner survives an error or an illegal transition, and a test must not.

    A test that provokes errors takes them out of this list.
    """
    errors, handler = [], logging.Handler(logging.ERROR)
    handler.emit = errors.append
    log = logging.getLogger("extender.planner")
    log.addHandler(handler)
    yield errors
    log.removeHandler(handler)
    for record in errors:
        raise record.exc_info[1] if record.exc_info else AssertionError(vars(record))
