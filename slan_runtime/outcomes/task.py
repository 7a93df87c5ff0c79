"""What a model predicts, and at which hours."""

import math
from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from ..clock import HOUR
from ..errors import SlanError
from ..timeline.cohort import Cohort
from .at_risk import examples_at_risk, follow_up, round_hours
from .kinds import KINDS, Kind, OutcomeKind
from .labels import Examples, Labels

_LONGEST_HOURLY = 168
"""The longest time scale on which every single hour is an example."""
_SHORTEST_SPAN = 48


class Task(msgspec.Struct, frozen=True):
    """What a risk is the probability of. Times are hours.

    >>> Task("death", window=48, horizon=12).describe()
    'death within 12 h, at any hour up to 48 h'
    """

    outcome: str
    window: float
    """The model is trained from hour 0 to this hour."""
    horizon: float | None = None
    """The event counts only if it comes within this time."""
    gap: float = 0.0
    """Moments this close before the event are neither trained on nor evaluated."""
    kind: Kind = "binary"
    """The name under which `outcome_kind` is stored."""
    parts: tuple[str, ...] = ()
    """The classes, or the several labels, of an outcome that is not binary."""
    span: float | None = None
    """Where the window covers whole stays: the time over which a patient's history matters."""

    @property
    def outcome_kind(self) -> OutcomeKind:
        """The object that knows this outcome's link, loss, calibration and metrics."""
        return KINDS[self.kind]

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the columns of a risk."""
        return self.parts or (self.outcome,)

    def lead(self, risks: np.ndarray) -> np.ndarray:
        """The output that is shown for each of risks [n, outputs]: the likeliest class, or 0."""
        return self.outcome_kind.lead(risks)

    def lead_of(self, risks: list[float]) -> int:
        """The output that is shown for one patient's risks."""
        return int(self.lead(np.array([risks]))[0]) if len(risks) > 1 else 0

    @property
    def time_scale(self) -> float:
        """The hours from which the length of a step and the unit of Δ follow."""
        return self.span or self.window

    def share_of_time_scale(self, share: float) -> float:
        """A round number of hours near this share of the time scale."""
        return round_hours(self.time_scale * share, round)

    @property
    def hours(self) -> list[float]:
        """The hours at which results are reported."""
        early = [self.share_of_time_scale(share) for share in (1 / 8, 1 / 4, 1 / 2)]
        return [*early, *sorted({self.time_scale, self.window})]

    @property
    def every_hour(self) -> list[float]:
        """Hours evenly spaced over the window: a 48th of the time scale apart, or else hourly."""
        spacing = self.time_scale / np.clip(self.time_scale, 48, _LONGEST_HOURLY)
        return np.linspace(0, self.window, round(self.window / spacing) + 1)[1:].tolist()

    @property
    def evaluated_hours(self) -> list[float]:
        """The hours at which a model is calibrated and evaluated."""
        return self.every_hour if self.horizon else self.hours

    def is_rolling(self, labels: Labels) -> bool:
        """Whether the right answer changes during a stay, so that all its hours count alike."""
        return labels.timed or bool(self.horizon)

    def describe(self) -> str:
        """Say what is predicted and when, as part of a sentence."""
        outcome = self.outcome_kind.describe(self.outcome, self.parts)
        within = f" within {self.horizon:g} h" if self.horizon else ""
        gap = f", at least {self.gap:g} h ahead" if self.gap else ""
        when = "at any hour up to" if self.horizon else "from the first"
        return f"{outcome}{within}{gap}, {when} {self.window:g} h"

    def examples(
        self,
        cohort: Cohort,
        labels: Labels,
        hours: Sequence[float],
        excluded: Counter[str] | None = None,
    ) -> Examples:
        """Make an example of each stay at each of the hours while it is at risk.

        A label that has a time is an example at that time only. `excluded` counts the moments
        that are left out, by reason.
        """
        return examples_at_risk(
            cohort,
            labels,
            hours,
            window=self.window,
            horizon=self.horizon,
            gap=self.gap,
            excluded=excluded,
        )


def default_window(cohort: Cohort, labels: Labels, horizon: float | None = None) -> float:
    """The hour at which the extract was cut or, failing that, one that half of the stays reach.

    With a horizon, every hour at risk counts, so the longest stay sets it.
    """
    if labels.timed:
        return float(labels.time.max() / HOUR)
    end, cut = follow_up(cohort, labels)
    at_risk = np.quantile(np.minimum(end, labels.event), 1 if horizon else 0.5)
    hours = cut or round_hours((at_risk - 1) / HOUR, math.floor)
    if hours <= 0:
        raise SlanError(
            "Most stays have readings at one time only; a model needs series over time."
        )
    return hours


def default_span(window: float, horizon: float | None) -> float | None:
    """Choose `Task.span`, so that one long stay cannot make a short horizon's steps coarse."""
    span = max(_SHORTEST_SPAN, horizon or window)
    return span if span < window else None
