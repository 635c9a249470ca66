"""What is wrong with a table of judgments."""

from rankloop.ranking.auditing.findings import Finding
from rankloop.ranking.auditing.leaks import find_leaks
from rankloop.ranking.auditing.result import Audit
from rankloop.ranking.auditing.workflow import audit_data

__all__ = ["Audit", "Finding", "audit_data", "find_leaks"]
