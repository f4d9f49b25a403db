"""Brings the donut project up to date and fetches one day again. Start it with `spanwise demo --serve`."""

import sys

import spanwise

project = spanwise.Project("donuts")
try:
    project.run()
    report = project.rebuild("orders", "2025-02-14")
except spanwise.RunError as error:
    for name, table in error.report.tables.items():
        for failure in table.failed:
            print(f"{name} {failure.span} keeps its previous rows: {failure.error}", file=sys.stderr)
    sys.exit(1)

for name, table in report.tables.items():
    print(f"{name}: built {table.built}, unchanged {table.unchanged}")
