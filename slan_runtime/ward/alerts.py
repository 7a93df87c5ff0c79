"""When an alert clears. It rises at its threshold at once, and must not flap around it."""

from ..inference.card import Card

MARGIN = 0.8
"""An alert holds until the risk is below this share of its threshold,"""
HOLD = 15 * 60_000
"""and readings have gone on for this many milliseconds since it was last above that."""


def held_level(
    card: Card, risk: float, status: int, time: int, before: tuple[int, int]
) -> tuple[int, int]:
    """An index into the card's `levels`, and the time of the last reading that bore it out.

    `before` is the previous such pair; with no alert in it, the level is the plain one.
    """
    level, borne_out = before
    rising, lingering = card.level(risk, status), min(card.level(risk / MARGIN, status), level)
    if status == 0 and max(rising, lingering) < level and time < borne_out + HOLD:
        return before
    return max(rising, lingering), time
