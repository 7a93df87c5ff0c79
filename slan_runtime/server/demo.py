"""Simulated patients, sent to the server as a feed would send them."""

import asyncio
import datetime as dt
import itertools
from typing import Any

import numpy as np
import pandas as pd

from ..readers.feeds import plain
from ..readers.feeds.message import Message
from ..simulator.cohort import simulate
from .metrics import Feed
from .service import Service

_BEDS = 12
_PAUSE_SECONDS = 0.4
_MONITORED = ("HR", "NISysABP", "NIDiasABP", "NIMAP", "SysABP", "DiasABP", "MAP", "RespRate")


async def feed(service: Service) -> None:
    """Each bed gets a stay that is some hours old. Then the monitors go on, but for the last."""
    rows, _ = await asyncio.to_thread(simulate, _BEDS, 12)
    random = np.random.default_rng(0)
    static = [sensor.name for sensor in service.ward.session.schema.static]
    now = dt.datetime.now(dt.UTC)
    vitals = {}
    for bed, (name, stay) in enumerate(rows.groupby("patient", observed=True), 1):
        patient = str(name).upper()
        hours = random.uniform(5, 40)
        is_stale = bed == _BEDS
        start = now - dt.timedelta(hours=hours + 1 if is_stale else hours)
        past = stay[stay["time"] <= hours]
        await _send(service, _stay_so_far(patient, str(bed), start, past, static))
        if not is_stale:
            latest = past.groupby("sensor", observed=True)["value"].last()
            vitals[patient] = latest[latest.index.isin(_MONITORED)]

    for patient, usual in itertools.cycle(vitals.items()):
        values: Any = (usual * random.lognormal(0, 0.06, len(usual))).round().to_dict()
        await _send(service, [plain.Readings(patient, dt.datetime.now(dt.UTC).isoformat(), values)])
        await asyncio.sleep(_PAUSE_SECONDS)


def _stay_so_far(
    patient: str, bed: str, start: dt.datetime, rows: pd.DataFrame, static: list[str]
) -> list[plain.Body]:
    by_hour: dict[Any, Any] = {
        hour: dict(zip(together["sensor"], together["value"].tolist(), strict=True))
        for hour, together in rows.groupby("time")
    }
    features = {name: by_hour[0].pop(name) for name in static if name in by_hour[0]}
    readings = (
        plain.Readings(patient, (start + dt.timedelta(hours=hour)).isoformat(), values)
        for hour, values in by_hour.items()
    )
    admission = plain.Admission(patient, start.isoformat(), ward="ICU", bed=bed, static=features)
    return [admission, *readings]


async def _send(service: Service, bodies: list[plain.Body]) -> None:
    def parse(message: Message) -> None:
        for body in bodies:
            body.add_to(message)

    await service.receive(Feed.DEMO, parse)
