"""The one exception that the product raises on purpose."""


class SlanError(Exception):
    """A problem that the user can fix. The message names the place, the cause and the remedy."""
