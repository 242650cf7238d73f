"""Makes an inference model use fkq for its Linear and Conv layers."""

from ._model import Optimized, jobs, optimize

__all__ = ["Optimized", "jobs", "optimize"]
