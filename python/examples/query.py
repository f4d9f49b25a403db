"""Queries the donut project, whole and batch by batch. Make it with `spanwise demo`."""

import spanwise

project = spanwise.Project("donuts")

best = project.sql("SELECT user_name, sum(num_donuts) AS donuts FROM orders GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3")
for row in best.to_pylist():
    print(f"{row['user_name']} ate {row['donuts']} donuts")

with project.stream("SELECT * FROM orders") as batches:
    print(f"{sum(batch.num_rows for batch in batches)} orders in all")
