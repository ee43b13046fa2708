"""Tables, figures and verdicts, derived from the store's records alone."""

from skewbench.results.options import ReportOptions
from skewbench.results.report import load_runs, write_report

__all__ = ["ReportOptions", "load_runs", "write_report"]
