"""Models that score whole states."""

from treadle.auto_scheduler.cost_model.cost_model import LearnedModel, PythonBasedModel, RandomModel

__all__ = ["LearnedModel", "PythonBasedModel", "RandomModel"]
