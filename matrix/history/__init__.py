"""What follows from a store: verdicts, changes, findings and speeds.

`History` in history.py is the only door to them. record.py, deriving.py and snapshots.py hold their
compressed form, and nothing outside this package uses those.
"""
