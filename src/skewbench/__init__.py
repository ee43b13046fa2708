"""A reproducibility benchmark for long-tail and domain-generalization methods."""
