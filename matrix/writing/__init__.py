"""Results as text for other programs and for people. Stored text stays text in all of it."""
