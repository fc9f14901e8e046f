"""Time anyretry beside its peers. Name groups to run only those; --save rewrites the docs' figures."""

import argparse
from pathlib import Path

from tests.benchmarks import footprint, forms, guards, report, retries

GROUPS = {
    "retries": [retries.first_try, retries.two_failures, retries.classifying],
    "forms": [forms.one_call, forms.blocks, forms.generators, forms.settings, forms.scopes],
    "guards": [guards.guards, guards.hedge],
    "shared": [guards.shared],
    "footprint": [footprint.memory, footprint.importing],
}
CHARTED = {
    "First try: function": "First try: function",
    "First try: async method": "First try: async method",
    "Two failures, against tenacity and stamina": "Two failures, then success",
    "CircuitBreaker": "Circuit breaker",
    "retry with all three": "Retry, breaker, rate limit and bulkhead",
    "Timeout": "Timeout of a sync call",
}
FIGURES = Path(__file__).parents[2] / "docs" / "figures"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", metavar="|".join(GROUPS))
parser.add_argument("--save", action="store_true")
options = parser.parse_args()

for group in options.groups or GROUPS:
    results = []
    print(f"\n{report.HEADER}")
    for case in GROUPS[group]:
        for result in case():
            results.append(result)
            print(report.row(result), flush=True)
    if options.save:
        table = "\n".join([report.HEADER, *map(report.row, results)])
        (FIGURES / f"{group}.md").write_text(table + "\n")
    GROUPS[group] = results

if options.save and not options.groups:
    report.draw(GROUPS["retries"] + GROUPS["guards"], CHARTED, FIGURES / "benchmarks.png")
