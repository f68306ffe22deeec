"""What people ask of a history. The terminal and the dashboard show the same answers."""
