"""From a dataset to augmented batches on the training device."""
