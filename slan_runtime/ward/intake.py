"""The one way into a store: facts are kept, and then sorted into the stays that they change."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..clock import NEVER, common_clock
from ..facts import LISTED, Facts, Identifier, Movement, Observation, Revision
from ..rules import stays
from ..rules.revisions import retractions
from ..rules.values import Measurement
from ..store.charts import Chart
from ..store.observations import Added
from ..store.stays import StoredStay
from .census import Census


@dataclass
class StayNews:
    """What one call or message brings to one stay."""

    stay: StoredStay
    observations: list[Observation] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    """Those of the observations that have a time and take effect, on the chart's clock."""
    patient_rows_added: int = 0
    """How many of the call's observations of this patient, in any stay, were not stored yet."""
    needs_merging_afresh: bool = False
    """Whether stored observations at these times were retracted, or are now read otherwise."""
    is_uncontested: bool = True
    """Whether it is certain that no other value overrules any of these. A replay may clear it."""


@dataclass
class PatientNews:
    """What one call or message brings to one patient."""

    stays: list[StayNews] = field(default_factory=list)
    """All of the patient's, whether or not they have any news."""
    strays: list[int] = field(default_factory=list)
    """The positions in `Facts.observations` of those that fall in no stay."""
    identifiers: set[Identifier] = field(default_factory=set)
    """Those under which the facts came."""


class Intake:
    """Takes in the facts of one call or message, inside the caller's transaction."""

    def __init__(
        self,
        census: Census,
        facts: Facts,
        measurements: Sequence[Measurement | None],
        *,
        from_files: bool = False,
        has_messages: bool = True,
        arrival: int | None = None,
    ) -> None:
        """`measurements` has what `rules.values` made of each of the observations.

        Observations `from_files` imply a stay where no admission is known. The parts of one call
        share an `arrival`.
        """
        self._census = census
        self._store = census.store
        self._facts = facts
        self._measurements = measurements
        self._from_files = from_files
        self._has_messages = has_messages
        self._arrival = arrival or self._store.next_arrival()
        self._charts: dict[Identifier, Chart] = {}
        self._changed: set[int] = set()
        """The patients whose stays must be worked out again."""

    def take(self) -> dict[int, PatientNews]:
        """Store the facts, and return what they bring to each patient that they concern."""
        self._identify()
        self._store_movements()
        news: dict[int, PatientNews] = defaultdict(PatientNews)
        positions = defaultdict(list)
        for position, (identifier, _) in enumerate(self._facts.observations):
            positions[identifier].append(position)
        for identifier, chart in self._charts.items():
            news[chart.owner].identifiers.add(identifier)

        added = {each: self._store_observations(each, positions[each]) for each in positions}
        retracted = self._retract_moved_results()
        self._refile_moved_visits()
        for owner in self._changed:
            self._census.work_out_stays(owner)

        for owner in dict.fromkeys([*news, *retracted, *self._changed]):
            identifiers = news[owner].identifiers & positions.keys()
            its_positions = sorted(position for each in identifiers for position in positions[each])
            self._sort_into_stays(owner, news[owner], its_positions)
            new = sum(added[each].new for each in identifiers)
            renamed = any(added[each].renamed for each in identifiers)
            has_no_resend = new == len(its_positions)
            for stay_news in news[owner].stays:
                stay = stay_news.stay
                left = [
                    each for each in retracted.get(owner, ()) if stay.holds(each.time, each.visit)
                ]
                stay_news.observations += left
                stay_news.patient_rows_added = new
                stay_news.needs_merging_afresh = renamed or bool(left)
                stay_news.is_uncontested = has_no_resend and all(
                    each.revision <= Revision.ORIGINAL for each in stay_news.observations
                )
        return news

    def _identify(self) -> None:
        """Find or make each identifier's chart, and the patient that it is part of."""
        charts = self._store.charts
        admitted = set(self._facts.admitted())
        to_regroup = []
        for identifier in self._facts.identifiers():
            namesakes = charts.numbered(identifier.value)
            known = [chart for chart in namesakes if chart.identifier == identifier]
            chart = self._charts[identifier] = known[0] if known else charts.add(identifier)
            if identifier in admitted:
                charts.mark_admitted(chart.id)
            if self._from_files and not chart.from_files:
                charts.mark_from_files(chart.id)
            if len(namesakes) > len(known):
                to_regroup.append(chart.id)
        for merge in self._facts.merges:
            replaced = self._charts[merge.replaced].id
            charts.add_merge(replaced, self._charts[merge.remaining].id, merge)
            to_regroup.append(replaced)
        for chart_id in to_regroup:
            self._changed |= self._census.regroup(chart_id, must_be_unambiguous=self._charts)
        if self._changed:
            self._charts = {each: charts[chart.id] for each, chart in self._charts.items()}
        for chart in self._charts.values():
            self._set_clock(chart)
            if chart.owner != chart.id:
                self._set_clock(charts[chart.owner])

    def _set_clock(self, chart: Chart) -> None:
        if self._facts.clock and chart.clock is not self._facts.clock:
            what = f"The stored and the new times of patient {chart.identifier.value}"
            common_clock(what, chart.clock, self._facts.clock)
            self._store.charts.set_clock(chart.id, self._facts.clock)

    def _store_movements(self) -> None:
        """Store the movements, demographics and visit moves, which all change stays."""
        stored = self._store.movements
        listed = set()
        for identifier, movement in self._facts.movements:
            chart = self._charts[identifier]
            if movement.kind in LISTED:
                self._unlist_earlier_versions(chart.owner, movement)
                listed.add((identifier, movement.time))
            if stored.add(chart.id, movement):
                self._changed.add(chart.owner)
        for identifier, fact in self._facts.demographics:
            chart = self._charts[identifier]
            if stored.add_demographic(chart, fact, replacing=(identifier, fact.time) in listed):
                self._changed.add(chart.owner)
        for move in self._facts.visit_moves:
            wrong = self._charts[move.wrong]
            right = self._charts[move.right]
            if wrong.owner != right.owner:
                self._store.charts.add_visit_move(move.visit, wrong, right)

    def _unlist_earlier_versions(self, owner: int, listed: Movement) -> None:
        for earlier in self._store.movements.of_patient(owner):
            if earlier != listed and stays.lists_same_stay(earlier, listed):
                has_moved = (earlier.time, earlier.visit) != (listed.time, listed.visit)
                self._store.movements.unlist(owner, earlier, with_features=has_moved)

    def _store_observations(self, identifier: Identifier, positions: list[int]) -> Added:
        chart = self._charts[identifier]
        observations = [self._facts.observations[position][1] for position in positions]
        timed = [each for each in observations if each.time != NEVER]
        added = self._store.observations.add(chart.id, timed, self._arrival)
        untimed = [each for each in observations if each.time == NEVER]
        has_new_features = bool(untimed) and self._store_untimed(chart, untimed)
        if added.new or has_new_features:
            last = max(each.version.arrival for each in observations)
            self._store.note_arrival(self._arrival + last)
        return added

    def _store_untimed(self, chart: Chart, observations: list[Observation]) -> bool:
        """Pin each to the stay that goes on now. Returns whether any was new."""
        its_stays = self._census.work_out_stays(chart.owner)
        pinned = [
            each._replace(time=stays.time_for_untimed(its_stays, each.visit))
            for each in observations
        ]
        if not any(self._store.untimed.add(chart.id, pinned, self._arrival)):
            return False
        self._census.outdate(chart.owner)
        return True

    def _retract_moved_results(self) -> dict[int, list[Observation]]:
        """Store the retractions that the new versions of results call for, and return them."""
        stored = self._store.observations
        result_ids = {
            observation.version.result_id: None
            for _, observation in self._facts.observations
            if observation.version.result_id and self._may_move_a_result(observation)
        }
        found = defaultdict(list)
        for result_id in result_ids:
            for chart, retraction in retractions(stored.versions(result_id)):
                if stored.add(chart, [retraction], arrival=0).new:
                    found[self._store.charts[chart].owner].append(retraction)
        return found

    def _may_move_a_result(self, observation: Observation) -> bool:
        """A quick test that spares a monitor's readings the search for other versions."""
        version = observation.version
        if observation.revision > Revision.ORIGINAL or not version.id_may_recur:
            return True
        return self._store.observations.is_revised(version.result_id)

    def _refile_moved_visits(self) -> None:
        """Put each moved visit's facts on the right chart, including those that come late."""
        facts = self._facts
        names_a_visit = any(observation.visit for _, observation in facts.observations)
        if not (facts.movements or facts.visit_moves or facts.merges or names_a_visit):
            return
        waiting = list({chart.owner for chart in self._charts.values()})
        followed = set()
        while waiting:
            owner = waiting.pop()
            for visit, right in self._store.charts.visit_moves_from(owner).items():
                if right.owner == owner or (owner, visit) in followed:
                    continue
                followed.add((owner, visit))
                if self._refile(owner, visit, right):
                    waiting.append(right.owner)  # from whom it may have moved on

    def _refile(self, owner: int, visit: str, right: Chart) -> bool:
        """Returns whether anything was misfiled."""
        spans = stays.spans_of_visit(visit, self._census.work_out_stays(owner))
        count = self._store.movements.refile(owner, visit, right.id, right.identifier.value)
        for named, since, until in spans:
            count += self._store.observations.refile(owner, named, since, until, right.id)
        for concerned in (owner, right.owner) if count else ():
            self._census.outdate(concerned)
            self._changed.add(concerned)
        return count > 0

    def _sort_into_stays(self, owner: int, news: PatientNews, positions: list[int]) -> None:
        its_stays = self._store.stays.of_patient(owner)
        homes = self._homes(its_stays, positions)
        if self._from_files and None in homes:  # These may imply a new stay.
            before = its_stays
            its_stays = self._census.work_out_stays(owner)
            self._refuse_half_named_stays(owner, before, its_stays)
            homes = self._homes(its_stays, positions)

        news.stays = [StayNews(stay) for stay in its_stays]
        for position, home in zip(positions, homes, strict=True):
            if home is None:
                news.strays.append(position)
                continue
            _, observation = self._facts.observations[position]
            measurement = self._measurements[position]
            news.stays[home].observations.append(observation)
            if measurement and observation.time != NEVER:
                news.stays[home].measurements.append(measurement)

    def _homes(self, its_stays: list[StoredStay], positions: list[int]) -> list[int | None]:
        """For each of these observations, the position of its stay among `its_stays`."""
        known: dict[tuple[int, str], int | None] = {}
        homes = []
        for position in positions:
            identifier, observation = self._facts.observations[position]
            key = observation.time, observation.visit
            if key not in known:
                known[key] = stays.home_of(*key, its_stays, identifier.value)
            homes.append(known[key])
        return homes

    def _refuse_half_named_stays(
        self, owner: int, before: list[StoredStay], after: list[StoredStay]
    ) -> None:
        """A table's rows must name their stay always or never. Only messages may do both."""
        known = {stay.id for stay in before}
        for stay in after:
            is_undivided = not stay.admitted and not stay.by_name
            if is_undivided and stay.id not in known and not self._has_messages:
                raise stays.half_named(f"Patient {self._census.name(owner)}")
