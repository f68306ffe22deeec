"""Builds, environments, the asv driver, the store, the history and the command line."""
