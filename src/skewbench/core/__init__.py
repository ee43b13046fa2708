"""What every other package shares: settings, records, manifests and the store."""
