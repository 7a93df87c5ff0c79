"""PyPOTS's GRU-D on the same stays. It runs in an environment of its own, and prints JSON."""

import argparse
import json
import time

import numpy as np


def seconds(work, repeats):
    """Call `work` several times, and return its median time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def main():
    """Print the seconds for an epoch, for one stay alone, and per stay in bulk."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stays", help="an .npz file of x [stays, 48, sensors] and labels y")
    data = np.load(parser.parse_args().stays)
    from pypots.classification import GRUD

    x = data["x"]
    y = data["y"]
    _, hours, sensors = x.shape
    model = GRUD(
        hours, sensors, 2, rnn_hidden_size=64, batch_size=16, epochs=1, device="cpu", verbose=False
    )
    epoch = seconds(lambda: model.fit({"X": x, "y": y}), 1)
    one = seconds(lambda: model.predict({"X": x[:1]}), 200)
    model.batch_size = 64
    bulk = seconds(lambda: model.predict({"X": x[:2000]}), 3) / 2000
    print(json.dumps({"epoch": epoch, "one": one, "bulk": bulk}))


if __name__ == "__main__":
    main()
