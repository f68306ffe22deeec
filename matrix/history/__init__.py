"""What follows from the store: verdicts, flags, changes and findings."""
