"""Run all the CPU benchmarks, or those that are named."""

import argparse
import importlib

USUAL = [
    "core",
    "sweep",
    "starting",
    "files",
    "workflows",
    "audit",
    "optics",
    "mixture",
    "windows",
    "mosaics",
    "networks",
    "large_jobs",
    "photographs",
    "out_of_core",
    "cluster",
    "gradients",  # last, since it changes how the process allocates
]
SUITES = [*USUAL, "gpu"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=" or ".join(SUITES))
    for suite in parser.parse_args().suites or USUAL:
        if suite not in SUITES:
            parser.error(f"there is no suite {suite!r}; choose from {', '.join(SUITES)}")
        importlib.import_module(f"benchmarks.{suite}").main()
