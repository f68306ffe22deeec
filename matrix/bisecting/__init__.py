"""Narrow a change to two neighbouring builds, and gather the evidence for a report."""
