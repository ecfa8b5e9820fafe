"""Load compiled artifacts, run them and time them. Nothing here knows about graphs or Ray."""

from luminal_executors.artifact import Artifact
from luminal_executors.cpu import CpuDevice, Model, Run, shared_cpu
from luminal_executors.errors import ArtifactError, BadInputError, ExecutorError

__all__ = [
    "Artifact",
    "ArtifactError",
    "BadInputError",
    "CpuDevice",
    "ExecutorError",
    "Model",
    "Run",
    "shared_cpu",
]
