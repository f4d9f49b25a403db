//! Our join order, sieves and conditions, against DataFusion's own on random tables and queries.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int64Array, RecordBatch, StringViewArray};
use arrow::util::display::array_value_to_string;
use datafusion::catalog::MemTable;
use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use fastrand::Rng;

use super::filters;
use super::joins::{JoinOrder, add_sieves};

const TEXTS: [&str; 6] = ["", "a", "twelve bytes", "thirteen byte", "thirteen bytf", "a much longer text"];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn table(rng: &mut Rng) -> RecordBatch {
    let (rows, kinds, widest) = (rng.usize(0..12), rng.i128(1..=5), pick(rng, &[8, 62, 63, 64, 70]));
    let mut draw = |most: i128| -> Vec<_> { (0..rows).map(|_| (rng.u8(..8) > 0).then(|| rng.i128(0..most))).collect() };
    let keys = |values: Vec<Option<i128>>| {
        Arc::new(Int64Array::from_iter(values.iter().map(|v| v.map(|v| [0, 1, 2, -5, i64::MAX - 1][v as usize]))))
    };
    let decimals = |values: Vec<Option<i128>>, half: i128, scale| {
        let signed = Decimal128Array::from_iter(values.iter().map(|value| value.map(|value| value - half)));
        Arc::new(signed.with_precision_and_scale(30, scale).unwrap())
    };
    let columns: [(_, ArrayRef); 5] = [
        ("j", keys(draw(3))),
        ("k", keys(draw(kinds))),
        ("s", Arc::new(StringViewArray::from_iter(draw(6).iter().map(|at| at.map(|at| TEXTS[at as usize]))))),
        ("d", decimals(draw(2 << widest), 1 << widest, 2)),
        ("e", decimals(draw(2000), 1000, 5)),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true))).unwrap()
}

fn condition(rng: &mut Rng, table: usize, depth: u8) -> String {
    match rng.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => format!("t{table}.s {} '{}'", pick(rng, &["=", "<>"]), pick(rng, &TEXTS)),
        1 => {
            let list: Vec<_> = (0..rng.usize(1..6)).map(|_| format!("'{}'", pick(rng, &TEXTS))).collect();
            format!(
                "t{table}.s {} ({}{})",
                pick(rng, &["IN", "NOT IN"]),
                list.join(", "),
                pick(rng, &["", "", ", NULL"])
            )
        }
        2 => format!("t{table}.j {} 1", pick(rng, &["<", ">=", "<>"])),
        3 => format!("t{table}.k IS NOT NULL"),
        4 => format!("NOT ({})", condition(rng, table, depth - 1)),
        _ => format!(
            "({} {} {})",
            condition(rng, table, depth - 1),
            pick(rng, &["AND", "OR"]),
            condition(rng, table, depth - 1)
        ),
    }
}

fn query(rng: &mut Rng, tables: usize) -> String {
    let key = |rng: &mut Rng, table: usize| format!("t{table}.{}", pick(rng, &["j", "k", "k", "k + 1"]));
    let (mut from, mut terms) = ("t0".to_owned(), vec!["true".to_owned()]);
    for table in 1..tables {
        let mut on = Vec::new();
        for _ in 0..pick(rng, &[0, 1, 1, 1, 2]) {
            let earlier = rng.usize(..table);
            on.push(format!("{} {} {}", key(rng, earlier), pick(rng, &["=", "=", "=", "<="]), key(rng, table)));
        }
        let grouped =
            format!("(SELECT j, k, max(s) AS s, min(d) AS d, max(e) AS e FROM t{table} GROUP BY 1, 2) t{table}");
        let limited = format!("(SELECT * FROM t{table} ORDER BY 1, 2, 3, 4, 5 LIMIT 4) t{table}");
        let table = pick(rng, &[&grouped, &limited, &format!("t{table}"), &format!("t{table}")]).clone();
        from += &match pick(rng, &["", "", "", "", "", "LEFT", "RIGHT", "FULL"]) {
            _ if on.is_empty() => format!(" CROSS JOIN {table}"),
            kind => format!(" {kind} JOIN {table} ON {}", on.join(" AND ")),
        };
    }
    for _ in 0..rng.usize(..3) {
        let table = rng.usize(..tables);
        let inner = format!("FROM t5 WHERE {}", condition(rng, 5, 1));
        terms.push(match rng.u8(..6) {
            0 => format!("t{table}.k {} (SELECT j {inner})", pick(rng, &["IN", "IN", "NOT IN"])),
            1 => {
                format!("{}EXISTS (SELECT 1 {inner} AND t5.j = t{table}.j AND t5.k <> t0.k)", pick(rng, &["", "NOT "]))
            }
            2 => format!("(t0.j = 1 OR EXISTS (SELECT 1 {inner} AND t5.j = t{table}.j))"),
            _ => condition(rng, table, 2),
        });
    }
    if rng.u8(..4) == 0 {
        // Its columns have no table's name, and so resemble those of every table.
        from += &format!(" JOIN (SELECT k + 0 AS id, j AS own FROM t5) ON t{}.j = own", rng.usize(..tables));
        terms.push(pick(rng, &["id IN (SELECT t4.k FROM t4)", "id = t0.k"]).into());
    }
    let (a, b) = (rng.usize(..tables), rng.usize(..tables));
    let columns = match rng.u8(..3) {
        0 => "count(*)".into(),
        1 => format!("t{a}.s AS a, t{b}.j AS b"),
        _ => format!("t{a}.d AS a, t{b}.e AS b"),
    };
    format!("SELECT {columns} FROM {from} WHERE {}", terms.join(" AND "))
}

async fn rows(context: &SessionContext, plan: &LogicalPlan, sifts: bool) -> Result<Vec<Vec<(bool, String)>>> {
    let state = context.state();
    let plan = state.query_planner().create_physical_plan(plan, &state).await?;
    let (plan, mut rows) = (if sifts { add_sieves(plan)? } else { plan }, Vec::new());
    for batch in datafusion::physical_plan::collect(plan, context.task_ctx()).await? {
        let cell = |array: &ArrayRef, row| (array.is_null(row), array_value_to_string(array, row).unwrap());
        rows.extend((0..batch.num_rows()).map(|row| batch.columns().iter().map(|array| cell(array, row)).collect()));
    }
    rows.sort_unstable();
    Ok(rows)
}

fn ours(context: &SessionContext, written: LogicalPlan) -> Result<LogicalPlan> {
    filters::quicken(JoinOrder::new(None, true).order(context.state().optimize(&written)?)?)
}

#[test]
fn they_give_the_stock_answers() {
    let (runtime, mut answered) = (tokio::runtime::Builder::new_current_thread().build().unwrap(), 0);
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let config = SessionConfig::new().with_target_partitions(1 + seed as usize % 2);
        let context = SessionContext::new_with_config(config.set_bool("datafusion.optimizer.join_reordering", false));
        for at in 0..6 {
            let batch = table(&mut rng);
            let table = MemTable::try_new(batch.schema(), vec![vec![batch]]).unwrap();
            context.register_table(format!("t{at}"), Arc::new(table)).unwrap();
        }
        let sql = query(&mut rng, 1 + seed as usize % 5);
        let written = runtime.block_on(context.state().create_logical_plan(&sql)).unwrap();
        let stock = runtime.block_on(rows(&context, &context.state().optimize(&written).unwrap(), false)).unwrap();
        let own = ours(&context, written).and_then(|plan| runtime.block_on(rows(&context, &plan, true)));
        assert_eq!(own.as_ref().map_err(ToString::to_string), Ok(&stock), "seed {seed}: {sql}");
        answered += usize::from(stock.len() > 1);
    }
    assert!(answered > 100, "only {answered} queries had rows");
}
