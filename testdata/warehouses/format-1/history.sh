#!/usr/bin/env bash
# How this warehouse was written, in a folder that held only spanwise.toml.
set -euo pipefail
mkdir sales visits orders trips

for rate in $(seq 0 100); do printf 'rate\n%s\n' "$rate" > rates.csv; spanwise run rates; done
spanwise vacuum rates --keep 0

header=sold,amount,weight,paid,due,note
printf '%s\n' $header '2025-02-01 09:00:00.000001,1234567890123456789012345678901234.5678,0.5,true,2025-03-01,crème' \
    '2025-02-01 10:00,-0.0001,,,,' > sales/2025-02-01.csv
printf '%s\n' $header '2025-02-03 09:00,5,-1e-9,false,2025-03-03,first' > sales/2025-02-03.csv
printf '%s\n' '{"seen": "2025-02-01T22:59:59Z", "page": {"path": "/", "tags": ["a", "b"]}}' \
    '{"seen": "2025-02-01T23:00:00Z", "page": null}' > visits/1.jsonl
printf '%s\n' id,placed,updated,state 1,2025-02-01,1,new 2,2025-02-01,5,paid > orders/1.csv
printf '%s\n' trip,km a,12.5 b,3 > trips/2025-02-01.csv
printf '%s\n' trip,km b,410.2 > trips/2025-02-02.csv
spanwise run

sleep 1; date -u +%FT%TZ > between; sleep 1

echo '2025-02-03 10:00,2.5,2,true,2025-03-03,late' >> sales/2025-02-03.csv
echo '{"seen": "2025-02-02T12:00:00Z", "page": {"path": "/cart", "tags": []}}' > visits/2.jsonl
printf '%s\n' id,placed,updated,state 1,2025-02-02,2,moved 2,2025-02-01,4,new > orders/2.csv
spanwise run

# These files expire, so only the warehouse has their rows.
rm sales/2025-02-01.csv visits/1.jsonl orders/1.csv trips/2025-02-01.csv
stat -c '%.9Y %n' out/* > out.times
