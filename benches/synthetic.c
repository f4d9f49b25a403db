// The daily model of scale.py, worked out from the formulas of the synthetic source with none of Spanwise's code.
//
// Usage: synthetic ROWS_A_DAY SEED FIRST_DAY DAYS, where days count from 1970
// Prints the day, channel, country and totals of each group. Revenue is in hundredths of a cent.

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef uint64_t u64;
enum { BLOCK = 512, GROUPS = 32 };
static const u64 G = 0x9E3779B97F4A7C15, DAY = 86400000000;
static const char *const CHANNELS[] = {"web", "app", "store", "phone"};
static const char *const COUNTRIES[] = {"US", "DE", "GB", "FR", "JP", "BR", "IN", "CA"};

typedef struct {
    u64 rows, lines, customers, products, units, revenue, last_order;
} Totals;

static inline u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
}

// Adds up to BLOCK orders of `lines` rows each. The first loop is apart from the second so that it is vectorised.
static inline void add(Totals *groups, u64 key, u64 first, u64 orders, u64 lines) {
    u64 group[BLOCK], customer[BLOCK], products[BLOCK], units[BLOCK], revenue[BLOCK];
    for (u64 n = 0; n < orders; n++) {
        u64 order = first + n, a = mix(key + (2 * order + 1) * G), u = a >> 44;
        group[n] = a % GROUPS;
        customer[n] = 1 + (u * u * u >> 40);
        products[n] = units[n] = revenue[n] = 0;
        for (u64 line = 0; line < lines; line++) {
            uint32_t b = (uint32_t)mix(key + 2 * (4 * order + line) * G);
            uint32_t product = 1 + (b & 4095), quantity = 1 + (b >> 12 & 7);
            products[n] += product;
            units[n] += quantity;
            revenue[n] += quantity * (100 + (product * 37 & 8191)) * (100 - 5 * (b >> 15 & 3));
        }
    }
    for (u64 n = 0; n < orders; n++) {
        Totals *totals = &groups[group[n]];
        totals->rows += lines;
        totals->lines += lines * (lines + 1) / 2;
        totals->customers += lines * customer[n];
        totals->products += products[n];
        totals->units += units[n];
        totals->revenue += revenue[n];
        totals->last_order = first + n;
    }
}

int main(int count, char **arguments) {
    if (count != 5) return 2;
    u64 rows = strtoull(arguments[1], NULL, 10), seed = strtoull(arguments[2], NULL, 10);
    u64 first = strtoull(arguments[3], NULL, 10), days = strtoull(arguments[4], NULL, 10);
    u64 full = rows / 4, step = (DAY << 16) / ((rows + 3) / 4);
    for (u64 day = first; day < first + days; day++) {
        u64 minute = day * 1440, key = mix(mix(seed + G) + minute);
        Totals groups[GROUPS] = {0};
        for (u64 order = 0; order < full; order += BLOCK)
            add(groups, key, order, full - order < BLOCK ? full - order : BLOCK, 4);
        if (rows % 4) add(groups, key, full, 1, rows % 4);
        for (int n = 0; n < GROUPS; n++) {
            Totals t = groups[n];
            if (!t.rows) continue;
            u64 last_id = (minute << 32) + t.last_order, last_time = day * DAY + (t.last_order * step >> 16);
            u64 cells[] = {t.rows, t.lines, t.customers, t.products, t.units, t.revenue, last_id, last_time};
            printf("%" PRIu64 ",%s,%s", day, CHANNELS[n & 3], COUNTRIES[n >> 2]);
            for (size_t cell = 0; cell < sizeof cells / sizeof *cells; cell++) printf(",%" PRIu64, cells[cell]);
            puts("");
        }
    }
    return 0;
}
