"""The sweep of every value: its functions, their true derivatives, and the levels of error."""
