"""One rank of `run_cases`. No two runs share a buffer, so every address moves between them."""

import pickle
import sys
from pathlib import Path

import tenon

folder, rank = Path(sys.argv[1]), sys.argv[2]
results = []
for number, runs in enumerate(pickle.loads((folder / f"in{rank}").read_bytes())):
    model = tenon.load(folder / f"{number}.tenon")
    session = model.session()
    results.append([])
    for inputs in runs:
        outputs = session.run(inputs)
        results[-1].append(outputs | {info.name: session.state[info.name] for info in model.states})
(folder / f"out{rank}").write_bytes(pickle.dumps(results))
