"""The version of this program."""

from importlib import metadata

VERSION = metadata.version("berth")
