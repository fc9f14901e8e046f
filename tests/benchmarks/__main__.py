"""Measure anyretry beside its peers. --save rewrites the figures in the docs."""

import argparse
from pathlib import Path

from tests.benchmarks import (
    footprint,
    forms,
    guards,
    headline,
    http,
    outcomes,
    queues,
    report,
    retries,
    scale,
    shared,
)
from tests.benchmarks.timing import Result

GROUPS = {
    "headline": [headline.table],
    "quotas": [outcomes.quotas],
    "capacities": [outcomes.capacities],
    "retries": [retries.first_try, retries.two_failures, retries.obeying_a_hint],
    "forms": [forms.one_call, forms.blocks, forms.generators, forms.settings, forms.scopes],
    "guards": [guards.guards, guards.hedge],
    "http": [http.first_try],
    "shared": [shared.guards],
    "footprint": [footprint.memory, footprint.importing],
    "scale": [scale.crowds, scale.a_million_calls],
    "queues": [queues.long_queues, queues.many_keys, queues.many_threads],
    "throughput": [shared.throughput],
}
CHARTED = {
    "First try: function": "First try: function",
    "First try: async method": "First try: async method",
    "Two failures": "Two failures, then success",
    "CircuitBreaker": "Circuit breaker",
    "retry with all three": "Retry, breaker, rate limit and bulkhead",
    "Timeout": "Timeout of a sync call",
}
FIGURES = Path(__file__).parents[2] / "docs" / "figures"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", metavar="|".join(GROUPS))
parser.add_argument("--save", action="store_true")
options = parser.parse_args()

results = []
for group in options.groups or GROUPS:
    lines = []
    print(f"\n{group}")
    for outcome in (outcome for case in GROUPS[group] for outcome in case()):
        if isinstance(outcome, Result):
            results.append(outcome)
            outcome = report.row(outcome) if lines else f"{report.HEADER}\n{report.row(outcome)}"
        lines.append(outcome)
        print(outcome, flush=True)
    if options.save:
        (FIGURES / f"{group}.md").write_text("\n".join(lines) + "\n")

if options.save and "quotas" in (options.groups or GROUPS):
    outcomes.draw(FIGURES / "adaptive-rate.png")
if options.save and {"retries", "guards"} <= set(options.groups or GROUPS):
    (FIGURES / "machine.md").write_text(report.machine())
    report.draw(results, CHARTED, FIGURES / "benchmarks.png")
