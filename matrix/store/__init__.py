"""Immutable parquet files that say what happened."""
