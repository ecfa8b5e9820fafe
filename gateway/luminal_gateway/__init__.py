"""The HTTPS front of the platform, and the process that runs all of it."""

from importlib.metadata import version

VERSION = version("luminal-cloud")
