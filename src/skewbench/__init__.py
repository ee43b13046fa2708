"""A reproducibility benchmark for long-tail and domain-generalization methods."""

from skewbench.api import load_results, report, run
from skewbench.core.errors import InputError

__all__ = ["InputError", "load_results", "report", "run"]
