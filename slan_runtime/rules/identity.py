"""Who a patient is: which identifiers are one person, and what that person is called.

Identifiers with one value are one patient unless they state different types or issuers. A merge
joins two patients whatever their identifiers are, until it is undone.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from ..errors import SlanError
from ..facts import Identifier, Merge
from ..ingest_report import listing
from .site import Site


class Patients:
    """Some identifiers, grouped into patients. One of each group stands for the patient."""

    def __init__(
        self,
        identifiers: Iterable[Identifier],
        ever_admitted: Sequence[Identifier],
        merges: Iterable[Merge],
        site: Site,
    ) -> None:
        """All three are in order of arrival. `ever_admitted` are those that an admission has named.

        The admitted are placed first, so that a stray message never takes an identifier from them.
        """
        self._site = site
        self._groups: dict[str, list[list[Identifier]]] = defaultdict(list)
        """By value: the groups of identifiers that agree with one another."""
        self._belongs_to: dict[Identifier, Identifier] = {}
        self._ever_admitted = set(ever_admitted)
        others = sorted(identifiers, key=lambda identifier: not _is_fhir_issued(identifier))
        for identifier in dict.fromkeys([*ever_admitted, *others]):
            self._place(identifier)
        for merge in standing_merges(merges):
            replaced = self.patient(merge.replaced)
            remaining = self.patient(merge.remaining)
            if replaced != remaining:
                self._belongs_to[replaced] = remaining
            elif merge.replaced.value == replaced.value != merge.remaining.value:
                del self._belongs_to[merge.remaining]  # The patient gets an earlier number back.
                self._belongs_to[replaced] = merge.remaining

    def patient(self, identifier: Identifier) -> Identifier:
        """The identifier that stands for the same patient as this one."""
        while identifier in self._belongs_to:
            identifier = self._belongs_to[identifier]
        return identifier

    def require_unambiguous(self, identifier: Identifier) -> None:
        """Refuse an identifier that fits several patients, unless only one has been admitted."""
        groups = self._fitting_groups(identifier)
        if identifier in self._ever_admitted and any(group[0] == identifier for group in groups):
            return  # A patient was first admitted under exactly this identifier.
        groups = [group for group in groups if group[0] in self._ever_admitted] or groups
        if len({self.patient(group[0]) for group in groups}) > 1:
            raise SlanError(
                f"The identifier {identifier} may be two people's: "
                f"{listing(map(most_specific, groups))}. State its issuer, or list those "
                "whose numbers are this hospital's under authorities in the --site file."
            )

    def _place(self, identifier: Identifier) -> None:
        if fitting := self._fitting_groups(identifier):
            self._belongs_to[identifier] = fitting[0][0]
            fitting[0].append(identifier)
        else:
            self._groups[identifier.value].append([identifier])

    def _fitting_groups(self, identifier: Identifier) -> list[list[Identifier]]:
        return [group for group in self._groups[identifier.value] if self._fits(identifier, group)]

    def _fits(self, identifier: Identifier, group: list[Identifier]) -> bool:
        # FHIR states no issuer for a patient of its own server, so one that it states is another's.
        is_from_elsewhere = _is_fhir_issued(identifier) and not self._site.authorities
        if is_from_elsewhere and not any(map(_issuer, group)):
            return False
        return all(_may_be_one_person(identifier, member, self._site) for member in group)


def standing_merges(merges: Iterable[Merge]) -> list[Merge]:
    """The merges that have not been undone, from all in order of arrival."""
    standing: dict[tuple[Identifier, Identifier], Merge] = {}
    for merge in merges:
        pair = merge.replaced, merge.remaining
        if merge.undo:
            standing.pop(pair, None)
        else:
            standing.setdefault(pair, merge)
    return list(standing.values())


def is_foreign(identifier: Identifier, site: Site) -> bool:
    """Whether the site lists its own issuers, and the identifier states another."""
    issuer = _issuer(identifier)
    return bool(site.authorities and issuer) and issuer.isdisjoint(site.authorities)


def most_specific(identifiers: Iterable[Identifier]) -> Identifier:
    """Of one patient's identifiers with one value, the one that states the most."""
    return max(identifiers, key=lambda identifier: sum(map(bool, identifier)))


def display_names(patients: Collection[Identifier]) -> dict[Identifier, str]:
    """Each patient's number, with its issuer and type where another of them has that number."""
    counts = Counter(patient.value for patient in patients)
    return {
        patient: patient.value if counts[patient.value] == 1 else str(patient)
        for patient in patients
    }


def _may_be_one_person(first: Identifier, second: Identifier, site: Site) -> bool:
    """For two identifiers with one value: whether nothing that they state tells them apart."""
    if is_foreign(first, site) != is_foreign(second, site):
        return False
    if first.type and second.type and first.type != second.type:
        return False
    if not _issuer(first) or not _issuer(second):
        return True
    if site.authorities and not is_foreign(first, site):
        return True
    if first.issuer_oid and second.issuer_oid:
        return first.issuer_oid == second.issuer_oid
    return not _issuer(first).isdisjoint(_issuer(second))


def _is_fhir_issued(identifier: Identifier) -> bool:
    """Whether its issuer is a URI, as FHIR's systems and servers are."""
    return ":" in identifier.issuer


def _issuer(identifier: Identifier) -> set[str]:
    return {identifier.issuer, identifier.issuer_oid} - {""}
