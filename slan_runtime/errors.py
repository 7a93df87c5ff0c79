"""The one exception and the one warning that the product raises on purpose."""


class SlanError(Exception):
    """A problem that the user can fix. The message names the place, the cause and the remedy."""


class LeftOutWarning(UserWarning):
    """Some values that a Python call was given do not count in its result."""
