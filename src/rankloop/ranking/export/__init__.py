"""Models for search engines and other runtimes."""

from rankloop.ranking.export.result import Export
from rankloop.ranking.export.workflow import export_model

__all__ = ["Export", "export_model"]
