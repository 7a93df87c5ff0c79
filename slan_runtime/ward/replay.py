"""A stored stay through a model, from the latest cached state that its news leaves valid.

The work comes in two parts. Observations are merged into steps, and the model is run over the steps
that have changed. Both can be done a slice at a time, so that one long stay holds up no other.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..clock import NEVER, Clock
from ..facts import Demographic, Observation
from ..ingest_report import Reason
from ..model_file.session import Session
from ..rules import stays
from ..rules.revisions import standing, why_overruled
from ..rules.values import Measurement, measure
from ..scoring.assessments import Assessment
from ..store.stays import CachedCheckpoint, CachedStep, StoredStay
from ..store.store import Store
from ..streaming.stay_scorer import Checkpoint, StayScorer
from ..streaming.step_accumulator import StepAccumulator
from ..timeline.steps import step_number
from .intake import StayNews

Steps = dict[int, StepAccumulator]


class Slice(NamedTuple):
    """The most work to do at once."""

    observations: int
    steps: int


SHORT = Slice(observations=1000, steps=40)
"""About ten milliseconds."""
WHOLE = Slice(observations=NEVER, steps=NEVER)

_encode = msgspec.msgpack.encode
_decode_step = msgspec.msgpack.Decoder(StepAccumulator).decode
_decode_assessment = msgspec.msgpack.Decoder(Assessment).decode
_decode_features = msgspec.msgpack.Decoder(list[Demographic]).decode


class Replay:
    """Keeps each stay's cached steps and checkpoints, inside its caller's transaction."""

    def __init__(self, session: Session, store: Store) -> None:
        self._session = session
        self._schema = session.schema
        self._store = store
        self._cache = store.stays
        self._step_length = max(session.resolution, 1)
        self._new = Checkpoint.new(session)
        self._encode_checkpoint = msgspec.msgpack.Encoder(enc_hook=np.ndarray.tobytes).encode
        self._decode_checkpoint = msgspec.msgpack.Decoder(Checkpoint, dec_hook=_as_bytes).decode

    def is_current(self, stay: StoredStay) -> bool:
        """Whether the stay's cache is this model's."""
        return stay.model == self._session.digest

    def run(self, news: StayNews, most: Slice = WHOLE) -> Checkpoint | None:
        """Take in the stay's news, and return its last checkpoint; or None if work remains."""
        stay = news.stay
        before = dict(vars(stay))
        fresh = news.measurements if news.patient_rows_added else []
        if self._must_restart(news):
            measurements = self._restart(stay, news)
        else:
            measurements = self._since_hour_zero(stay, fresh)
        if news.needs_merging_afresh and news.observations:
            times = [each.time - (stay.hour_zero or 0) for each in news.observations]
            self._add_to_backlog(stay, max(min(times), 0), min(max(times), NEVER // 2))
        changed = self._extended_steps(stay, measurements)
        news.is_uncontested &= stay.backlog_since >= stay.backlog_until
        self._work_off_backlog(stay, changed, most.observations)
        checkpoint = self._run_model(stay, changed, most.steps)
        if checkpoint is None:
            stay.issued = False
        if vars(stay) != before:
            self._cache.save(stay)
        return checkpoint

    def assessments(self, stay: StoredStay, since: int = 0, most: int = -1) -> list[Assessment]:
        """The last `most` steps from the one `since` hour 0, after every revision so far."""
        first = step_number(since, self._step_length)
        return list(map(_decode_assessment, self._cache.assessments(stay, first, most)))

    def steps(self, stay: StoredStay, first: int = 0, stop: int = NEVER) -> Steps:
        """The cached steps from number `first` up to `stop`."""
        stored = self._cache.accumulators(stay, first, stop)
        return {number: _decode_step(content) for number, content in stored.items()}

    def measurements(
        self, stay: StoredStay, since: int = 0, until: int = NEVER
    ) -> Iterator[Measurement]:
        """The stored ones in a span from hour 0, in order of time."""
        hour_zero = stay.hour_zero
        assert hour_zero is not None, "a stay has an hour 0 once it has run"
        observations = self._observations(stay, hour_zero + since, hour_zero + until)
        if since == 0:
            observations = itertools.chain(self._static(stay, hour_zero), observations)
        return self._measured(observations, hour_zero)

    def why_overruled(self, news: StayNews) -> dict[int, Reason]:
        """By sensor, why some of the new measurements do not stand beside the stored ones."""
        new = self._since_hour_zero(news.stay, news.measurements)
        times = {each.time for each in new}
        rivals = [each for time in times for each in self.measurements(news.stay, time, time + 1)]
        return why_overruled(new, rivals, len(self._schema.series))

    def _must_restart(self, news: StayNews) -> bool:
        stay = news.stay
        if not self.is_current(stay) or stay.hour_zero is None:
            return True
        may_move_hour_zero = any(each.time <= stay.hour_zero for each in news.observations)
        return may_move_hour_zero and self._hour_zero(stay) != stay.hour_zero

    def _restart(self, stay: StoredStay, news: StayNews) -> list[Measurement]:
        """Empty the cache. Returns the news' measurements if the patient has no others.

        If there are others, the whole stay goes into the backlog.
        """
        stay.hour_zero = self._hour_zero(stay)
        stay.model = self._session.digest
        if stay.hour_zero == NEVER:  # No reading is valid, so nothing is worth trusting later.
            first = next(self._observations(stay), None)
            stay.hour_zero = first.time if first else 0
            stay.model = None
        self._cache.drop_steps(stay, 0, NEVER)
        self._cache.drop_checkpoints(stay, 0)
        stay.backlog_since = stay.backlog_until = 0
        count = len(news.observations)
        is_all_new = news.patient_rows_added == count and count > 0
        if is_all_new and not self._store.observations.has_more_than(count, stay.chart):
            # Those at hour 0 meet the static features, and so need their stored order of arrival.
            fresh = self._since_hour_zero(stay, news.measurements)
            return [*self.measurements(stay, 0, 1), *(each for each in fresh if each.time)]
        stay.backlog_until = NEVER
        return []

    def _hour_zero(self, stay: StoredStay) -> int:
        clock = self._store.charts[stay.chart].clock or Clock.ELAPSED
        first_valid = NEVER
        if stay.start == NEVER and clock is not Clock.ELAPSED:
            first_valid = self._first_valid_time(stay)
        return int(stays.hour_zero(stay.start, clock, first_valid))

    def _first_valid_time(self, stay: StoredStay) -> int:
        measurements = self._measured(self._observations(stay), 0)
        for time, rivals in itertools.groupby(measurements, lambda each: each.time):
            stand = standing(list(rivals), len(self._schema.series))
            if any(np.isfinite(each.value) for each in stand):
                return time
        return NEVER

    def _extended_steps(self, stay: StoredStay, measurements: list[Measurement]) -> Steps:
        """The steps that can simply be extended. The others go into the backlog."""
        by_step = defaultdict(list)
        for measurement in measurements:
            if not stay.backlog_since <= measurement.time < stay.backlog_until:
                by_step[step_number(measurement.time, self._step_length)].append(measurement)
        changed = {}
        for number, new in by_step.items():
            step = self._cached_step(stay, number)
            if step.can_extend(new):
                step.extend(new, self._schema)
                changed[number] = step
            else:
                self._add_to_backlog(stay, new[0].time, new[0].time)
        return {
            number: step
            for number, step in changed.items()
            if not stay.backlog_since <= number * self._step_length < stay.backlog_until
        }

    def _add_to_backlog(self, stay: StoredStay, first_time: int, last_time: int) -> None:
        """Have the steps that hold these two times, and those between, merged afresh."""
        length = self._step_length
        since = step_number(first_time, length) * length
        until = (step_number(last_time, length) + 1) * length
        if stay.backlog_since < stay.backlog_until:
            since = min(since, stay.backlog_since)
            until = max(until, stay.backlog_until)
        stay.backlog_since = since
        stay.backlog_until = until
        first_whole = -(-since // length)  # rounded up: a half-merged step keeps what it has
        self._cache.drop_steps(stay, first_whole, until // length)

    def _work_off_backlog(self, stay: StoredStay, changed: Steps, most: int) -> None:
        """Merge about `most` of the backlog's observations into `changed`."""
        if stay.backlog_since >= stay.backlog_until:
            return
        self._cache.drop_checkpoints(stay, step_number(stay.backlog_since, self._step_length))
        backlog = self.measurements(stay, stay.backlog_since, stay.backlog_until)
        by_step: dict[int, list[Measurement]] = defaultdict(list)
        count = 0
        for time, together in itertools.groupby(backlog, lambda each: each.time):
            if count >= most:
                stay.backlog_since = time
                break
            of_one_time = list(together)
            by_step[step_number(time, self._step_length)] += of_one_time
            count += len(of_one_time)
        else:
            stay.backlog_since = stay.backlog_until = 0
        for number, measurements in by_step.items():
            step = changed.get(number) or self._cached_step(stay, number)
            step.extend(measurements, self._schema)
            changed[number] = step

    def _run_model(self, stay: StoredStay, changed: Steps, most: int) -> Checkpoint | None:
        """Run at most this many steps, and cache them with the other `changed` ones."""
        base = self._last_checkpoint(stay)
        if changed and min(changed) <= base.number:
            self._cache.drop_checkpoints(stay, min(changed))
            base = self._last_checkpoint(stay)
        if stay.backlog_since < stay.backlog_until:
            self._save_unscored(stay, changed)
            return None

        cached = self._cache.accumulators(stay, base.number + 1, most=most + 1)
        steps = {n: _decode_step(content) for n, content in cached.items() if n not in changed}
        steps |= changed
        numbers = sorted(steps)
        scorer = StayScorer(self._session, base)
        for number in numbers[:most]:
            scorer.put(number, steps[number])
        self._cache.put_steps(
            stay, (self._scored(after, steps[after.number]) for after in scorer.run_changed_steps())
        )
        # The open step's state would be written at every update, and is one step from the last.
        if closed := scorer.checkpoints[1:-1]:
            self._cache.put_checkpoints(stay, map(self._cached_checkpoint, closed))
        if len(numbers) > most:
            self._save_unscored(stay, {n: changed[n] for n in numbers[most:] if n in changed})
            return None
        return scorer.checkpoints[-1]

    def _save_unscored(self, stay: StoredStay, steps: Steps) -> None:
        cached = (CachedStep(number, None, _encode(step)) for number, step in steps.items())
        self._cache.put_steps(stay, cached)

    def _scored(self, after: Checkpoint, step: StepAccumulator) -> CachedStep:
        has_reading = step.latest >= 0
        shown = (
            _encode(after.assessment(self._session, after.last_reading)) if has_reading else None
        )
        return CachedStep(after.number, shown, _encode(step))

    def _cached_step(self, stay: StoredStay, number: int) -> StepAccumulator:
        return self.steps(stay, number, number + 1).get(number) or StepAccumulator()

    def _cached_checkpoint(self, checkpoint: Checkpoint) -> CachedCheckpoint:
        content = self._encode_checkpoint(checkpoint)
        return CachedCheckpoint(checkpoint.number, checkpoint.is_lasting, content)

    def _last_checkpoint(self, stay: StoredStay) -> Checkpoint:
        content = self._cache.last_checkpoint(stay)
        if content is None:
            return self._new
        checkpoint = self._decode_checkpoint(content)
        checkpoint.static = _shaped_like(self._new.static, checkpoint.static)
        checkpoint.state = list(map(_shaped_like, self._new.state, checkpoint.state))
        return checkpoint

    def _observations(
        self, stay: StoredStay, since: int = -NEVER, until: int = NEVER
    ) -> Iterator[Observation]:
        span = max(since, stay.since), min(until, stay.until)
        found = self._store.observations.between(stay.chart, *span)
        return (each for each in found if stay.answers_to(each.visit))

    def _static(self, stay: StoredStay, hour_zero: int) -> list[Observation]:
        """The stay's static features and its rows without a time, which all apply from hour 0."""
        features = _decode_features(stay.features)
        its_stays = self._cache.of_patient(stay.chart)
        untimed = [
            each._replace(time=hour_zero)
            for each in self._store.untimed.between(stay.chart)
            if (home := stays.home_of_pinned(each.time, each.visit, its_stays)) is not None
            and its_stays[home].id == stay.id
        ]
        return [stays.as_observation(feature, hour_zero) for feature in features] + untimed

    def _measured(self, observations: Iterable[Observation], zero: int) -> Iterator[Measurement]:
        for observation in observations:
            measurement, _ = measure(self._schema, observation)
            if measurement:
                yield measurement.at(measurement.time - zero)

    @staticmethod
    def _since_hour_zero(stay: StoredStay, measurements: list[Measurement]) -> list[Measurement]:
        zero = stay.hour_zero or 0
        in_stay = [each for each in measurements if each.time >= zero]
        return [each.at(each.time - zero) for each in in_stay] if zero else in_stay


def _as_bytes(_: type, content: Any) -> np.ndarray:
    return np.frombuffer(content, np.uint8)


def _shaped_like(like: np.ndarray, content: np.ndarray) -> np.ndarray:
    return np.ndarray(like.shape, like.dtype, content)
