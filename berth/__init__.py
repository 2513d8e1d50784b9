"""Berth: quotas, priorities and rack-aware gangs for an unmodified kube-scheduler."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from berth import scheduler
    from berth.scheduler import BerthError, Client, ConfigError, SchedulerConfig

__all__ = ["BerthError", "Client", "ConfigError", "SchedulerConfig", "scheduler"]


def __getattr__(name: str) -> Any:
    # The SDK loads on first use: importing the Kubernetes client takes longer than most commands.
    if name not in __all__:
        raise AttributeError(f"module 'berth' has no attribute {name!r}")
    sdk = importlib.import_module("berth.scheduler")
    return sdk if name == "scheduler" else getattr(sdk, name)
