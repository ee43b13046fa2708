"""Grids, plans, the training engine and the local worker pool."""
