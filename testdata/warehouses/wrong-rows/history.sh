#!/usr/bin/env bash
# How Spanwise 0.1.0 wrote this warehouse, in a folder that held only spanwise.toml.
set -euo pipefail
mkdir orders
printf '%s\n' placed,net,qty '2025-02-01 09:00,10.00,3' > orders/2025-02-01.csv
printf '%s\n' placed,net,qty '2025-02-02 09:00,20.00,7' > orders/2025-02-02.csv
printf '%s\n' rate 5 > rates.csv

sed -i 's/qty + 100 AS/qty + 1 AS/' spanwise.toml
spanwise run --now 2025-02-02
sed -i 's/qty + 1 AS/qty + 100 AS/' spanwise.toml
spanwise accept accepted --now 2025-02-02

printf '%s\n' rate 9 > rates.csv
spanwise run
