"""Show one seed's history, or sweep many seeds."""

import gc
import logging
import time
from argparse import ArgumentParser
from collections import Counter

from simulation.simulator import Simulation

parser = ArgumentParser(prog="python -m simulation", description=__doc__)
parser.add_argument("seed", type=int)
parser.add_argument("--seeds", type=int, help="sweep this many, from SEED on")
parser.add_argument("--crash-at", type=int, help="the only process fault: a crash at this step")
options = parser.parse_args()
logging.getLogger("backtrail").disabled = True
gc.set_threshold(50_000)  # a seed's objects all live until it ends

totals = Counter(failed=0)
for seed in range(options.seed, options.seed + (options.seeds or 1)):
    simulation = Simulation(seed, crash_at=options.crash_at).run()
    if not options.seeds:
        print(simulation.history)
    if simulation.violations:
        print(simulation.report(), flush=True)
    totals.update(simulation.faults.struck, seeds=1, failed=bool(simulation.violations))
    totals.update(steps=simulation.steps, effects=len(simulation.outside.ledger))
print(*(f"{name}: {total:,}" for name, total in totals.items()), sep=", ")
print(f"{time.process_time():.1f} s of CPU")
raise SystemExit(totals["failed"] > 0)
