"""Which adapter a folder or a sheet needs."""

from pathlib import Path

from ..readers.tables.sheets import Sheet
from .adapter import Adapter
from .eicu import Eicu
from .gesture import Gesture
from .meds import Meds
from .mimic3 import Mimic3
from .mimic3_episodes import Episodes
from .physionet2012 import PhysioNet2012
from .physionet2019 import PhysioNet2019

_ADAPTERS = (PhysioNet2012, PhysioNet2019, Mimic3, Eicu, Episodes, Meds, Gesture)


def for_folder(path: Path) -> type[Adapter] | None:
    """Return the adapter that recognises a whole folder, if one does."""
    return next((adapter for adapter in _ADAPTERS if path.is_dir() and adapter.fills(path)), None)


def for_sheet(sheet: Sheet) -> type[Adapter]:
    """Return the adapter that recognises a sheet, or else the one for ordinary tables."""
    return next((adapter for adapter in _ADAPTERS if adapter.claims(sheet)), Adapter)
