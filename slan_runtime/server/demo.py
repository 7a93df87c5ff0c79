"""Simulated patients, sent to the server as a feed would send them."""

import asyncio
import datetime as dt
import itertools
from typing import Any

import numpy as np

from ..readers.feeds import plain
from ..simulator.cohort import simulate
from .service import Service

_BEDS, _PAUSE_SECONDS = 12, 0.4
_MONITORED = ("HR", "NISysABP", "NIDiasABP", "NIMAP", "SysABP", "DiasABP", "MAP", "RespRate")


async def feed(service: Service) -> None:
    """Each bed gets a stay that is some hours old. Then the monitors go on, but for one."""
    (rows, _), random = await asyncio.to_thread(simulate, _BEDS, 12), np.random.default_rng(0)
    schema, now, vitals = service.ward.session.schema, dt.datetime.now(dt.UTC), {}
    static = [sensor.name for sensor in schema.static]

    async def send(*bodies: plain.Body) -> None:
        def tell(message: plain.Message) -> None:
            for body in bodies:
                body.tell(message)

        await service.receive("demo", tell)

    for bed, (name, own) in enumerate(rows.groupby("patient", observed=True), 1):
        patient, hours = str(name).upper(), random.uniform(5, 40)
        start, past = now - dt.timedelta(hours=hours + (bed == _BEDS)), own[own["time"] <= hours]
        values: dict[Any, Any] = {
            t: dict(zip(r["sensor"], r["value"].tolist(), strict=True))
            for t, r in past.groupby("time")
        }
        facts = {key: values[0].pop(key) for key in static if key in values[0]}
        await send(
            plain.Admission(patient, start.isoformat(), ward="ICU", bed=str(bed), static=facts),
            *(
                plain.Measurements(patient, (start + dt.timedelta(hours=t)).isoformat(), v)
                for t, v in values.items()
            ),
        )
        if bed < _BEDS:
            latest = past.groupby("sensor", observed=True)["value"].last()
            vitals[patient] = latest[latest.index.isin(_MONITORED)]

    for patient in itertools.cycle(vitals):
        reading: Any = (vitals[patient] * random.lognormal(0, 0.06, len(vitals[patient]))).round()
        await send(
            plain.Measurements(patient, dt.datetime.now(dt.UTC).isoformat(), reading.to_dict())
        )
        await asyncio.sleep(_PAUSE_SECONDS)
