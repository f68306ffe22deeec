"""Which of torch's operators a piece of code uses, by reading it."""
