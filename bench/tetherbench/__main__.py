"""Measure stock HTCondor, condor-tether and Slurm with pam_slurm_adopt side by side, on four test hosts."""

import argparse
import json
import signal
import sys
import time
import traceback
from pathlib import Path

from harness import SUITES
from harness.cache import CHECKOUT, progress

from . import machine, targets
from .cluster import Cluster
from .measures import MEASURES, ON_BOTH_VERSIONS
from .probes import OtherLoad


def parse_arguments():
    listing = "\n".join(f"  {name:11}{module.__doc__}" for name, module in MEASURES.items())
    parser = argparse.ArgumentParser(
        "bench/run", description=__doc__, epilog=f"measures:\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help="all of them, if none is named")
    parser.add_argument(
        "--suite",
        choices=SUITES,
        help="only HTCondor 23.9 (trixie) or 25 (forky)\n"
        f"(default: all measures on trixie, and {', '.join(ON_BOTH_VERSIONS)} on forky)",
    )
    parser.add_argument("--quick", action="store_true", help="a tenth of each size, and few rounds")
    parser.add_argument(
        "--output",
        type=Path,
        default=CHECKOUT / "build/performance.json",
        help="the JSON, in which measures that are not run now are kept; the chart goes beside it\n"
        "(default: build/performance.json)",
    )
    parser.add_argument("--report", action="store_true", help="measure nothing; only judge and draw the JSON")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.measures if name not in MEASURES]:
        parser.error(f"no measure {unknown[0]!r}; choose from {', '.join(MEASURES)}")
    if arguments.report and not arguments.output.exists():
        parser.error(f"{arguments.output} does not exist")
    return arguments


def save(results, output):
    output.write_text(json.dumps(results, indent=1) + "\n")


def run(suite, names, arguments, everything):
    """The file is written after each measure, so that a failure loses no other."""
    revision, results = machine.revision(), everything.setdefault(suite, {"measures": {}})
    with Cluster(suite) as cluster:
        cluster.prepare()
        results["machine"] = machine.describe(cluster)
        for name in names:
            progress(f"measuring {name} on {suite}")
            began, load = time.monotonic(), OtherLoad(cluster)
            results["measures"].pop(name, None)
            try:
                figures = MEASURES[name].measure(cluster, arguments.quick)
            except Exception:  # noqa: BLE001 - it is reported, and the exit status tells
                traceback.print_exc()
            else:
                results["measures"][name] = {
                    "revision": revision,
                    "quick": arguments.quick,
                    "took": round(time.monotonic() - began),
                    "cores_busy_with_other_work": load.read(),
                    "figures": figures,
                }
            save(everything, arguments.output)
            cluster.reset()
    return [f"{name} on {suite}" for name in names if name not in results["measures"]]


def report(results, output):
    from . import chart  # only this needs matplotlib

    figures = {}
    for suite in filter(results.__contains__, SUITES):
        version = results[suite]["machine"]["packages"]["condor"].partition("+")[0].partition("-")[0]
        figures[version] = {name: measure["figures"] for name, measure in results[suite]["measures"].items()}
        print(f"HTCondor {version}", *targets.verdicts(figures[version]), sep="\n")
    chart.draw(figures, output.with_suffix(".svg"))
    progress(f"the results are in {output}")


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    output, names, failed = arguments.output, arguments.measures or list(MEASURES), []
    output.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(output.read_text()) if output.exists() else {}
    usual = {"trixie": names, "forky": [name for name in names if name in ON_BOTH_VERSIONS]}
    for suite, chosen in ({arguments.suite: names} if arguments.suite else usual).items():
        if chosen and not arguments.report:
            failed += run(suite, chosen, arguments, results)
    report(results, output)
    return f"bench/run: failed: {', '.join(failed)}" if failed else 0


sys.exit(main())
