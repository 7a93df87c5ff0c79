"""PyPOTS's GRU-D on the same stays. It runs in an environment of its own, and prints JSON."""

import json
import sys
import time

import numpy as np
from pypots.classification import GRUD

data = np.load(sys.argv[1])
x, y = data["x"], data["y"]
model = GRUD(
    48, x.shape[2], 2, rnn_hidden_size=64, batch_size=16, epochs=1, device="cpu", verbose=False
)


def seconds(work, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


epoch = seconds(lambda: model.fit({"X": x, "y": y}), 1)
one = seconds(lambda: model.predict({"X": x[:1]}), 200)
model.batch_size = 64
bulk = seconds(lambda: model.predict({"X": x[:2000]}), 3) / 2000
print(json.dumps({"epoch": epoch, "one": one, "bulk": bulk}))
