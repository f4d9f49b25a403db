//! One day through the paths where a run spends its time, on one core.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use spanwise_engine::time::{DAY, Zone};
use spanwise_engine::{Options, Project, Request};

const ROWS: i64 = 200_000;
const PROJECT: &str = r#"
    [sources.orders]
    type = "files"
    path = "{{ ds }}.FORMAT"
    time = "t"
    every = "day"
    through = "1970-01-01"
    columns = { price = "decimal(10,2)" }
    [models.hourly]
    time = "t"
    sql = "SELECT date_trunc('hour', t) AS t, sum(quantity * price) AS revenue FROM orders GROUP BY 1"
"#;

fn orders(format: &str) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let rows = (0..ROWS).map(|row| {
        let (t, user) =
            (Zone::utc().show(row * (DAY / ROWS) + random.i64(..1000).rem_euclid(1000)), random.u32(..50_000));
        let (quantity, price) = (random.u8(1..13), f64::from(random.u32(99..20_000)) / 100.0);
        match format {
            "csv" => format!("{t},user{user},{quantity},{price:.2}\n"),
            _ => format!("{{\"t\":\"{t}\",\"user\":\"user{user}\",\"quantity\":{quantity},\"price\":{price:.2}}}\n"),
        }
    });
    (format == "csv").then(|| "t,user,quantity,price\n".to_owned()).into_iter().chain(rows).collect()
}

fn rebuild(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("rebuild a day");
    group.throughput(Throughput::Elements(ROWS as u64)).sample_size(20);
    for (name, format, table) in
        [("csv source", "csv", "orders"), ("json source", "json", "orders"), ("model", "csv", "hourly")]
    {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(format!("1970-01-01.{format}")), orders(format)).unwrap();
        let file = PROJECT.replace("FORMAT", format);
        let project = Project::parse(&file, &dir, &spanwise_connectors::all(), Arc::new(|_| None)).unwrap();
        let options = Options { jobs: 1.try_into().unwrap(), ..Options::default() };
        let request = Request { tables: vec![table.into()], rebuild: true, ..Request::default() };
        group.bench_function(name, |bencher| {
            bencher.iter(|| assert!(project.run(&request, &options).unwrap().succeeded()))
        });
    }
}

criterion_group!(benches, rebuild);
criterion_main!(benches);
