"""The adapter for AppWrapper, which creates the objects that it wraps and suspends them all."""

from profiles.workloads.kinds.adapter import Kind, only_suspends

APP_WRAPPER = Kind(
    "workload.codeflare.dev", "AppWrapper", "appwrappers", only_suspends, None, ("spec", "suspend")
)
