"""The package's one exception."""


class Error(Exception):
    """What QuantOpt raises for any input that it cannot take."""

    __module__ = "quantopt"
