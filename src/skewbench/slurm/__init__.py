"""Grids on SLURM: submitting, feeding, watching and cancelling. Nothing here imports torch."""
