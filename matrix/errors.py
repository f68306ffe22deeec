"""The two ways in which a command fails. Each message says what happened and what to do next."""


class BadInput(Exception):
    """Exit status 2."""


class Unavailable(Exception):
    """Some work couldn't be done. Exit status 3."""
