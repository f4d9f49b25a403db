//! Commands in the background, from plain and from async code, and a function of the caller's own.

use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use futures::TryStreamExt;
use spanwise_engine::arrow::array::AsArray;
use spanwise_engine::arrow::datatypes::{DataType, Int64Type};
use spanwise_engine::connector::Connectors;
use spanwise_engine::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use spanwise_engine::{ErrorKind, Event, Options, Project, Request};

const FILE: &str = r#"
    [models.days]
    time = "day"
    every = "day"
    start = "2025-02-01"
    through = "2025-02-03"
    checks = { rows = ["square(n) = 2401"] }
    sql = "SELECT CAST('{{ ds }}' AS date) AS day, square(7) AS n"
"#;

fn project(dir: &tempfile::TempDir) -> Arc<Project> {
    let square = |arguments: &[ColumnarValue]| {
        let numbers = arguments[0].to_array(1)?;
        Ok(ColumnarValue::Array(Arc::new(numbers.as_primitive::<Int64Type>().unary::<_, Int64Type>(|n| n * n))))
    };
    let square = create_udf("square", vec![DataType::Int64], DataType::Int64, Volatility::Immutable, Arc::new(square));
    Project::parse(FILE, dir, &Connectors::default().function(square.with_aliases(["sign"])), Arc::new(|_| None))
        .unwrap()
        .into()
}

#[tokio::test]
async fn async_code_runs_follows_and_queries() {
    let (dir, options) = (tempfile::tempdir().unwrap(), Options::default());
    let project = project(&dir);
    let (mut run, mut events) = (project.submit(Request::default(), &options), Vec::new());
    while let Some(event) = run.next_event().await {
        events.push(event);
    }
    assert_eq!(events[0], Event::Planned { table: "days".into(), spans: 3 });
    assert_eq!(events[1..], vec![Event::Settled { table: "days".into() }; 3]);
    assert_eq!(run.await.unwrap().tables[0].1.built.len(), 3);
    let plan = project.spawn(&options, |project, options| project.plan(&Request::default(), options)).await.unwrap();
    assert_eq!(plan.tables[0].1.fresh, 3);
    let batches: Vec<_> = project.sql_stream("SELECT square(sum(n)) FROM days", &options).try_collect().await.unwrap();
    assert_eq!(batches[0].column(0).as_primitive::<Int64Type>().value(0), 147 * 147);
    let failed = project.sql_stream("SELECT 1 // (n - 49) FROM days", &options).try_collect::<Vec<_>>().await;
    assert_eq!(failed.unwrap_err().kind(), ErrorKind::Data);
}

#[test]
fn a_projects_function_goes_before_the_librarys() {
    let dir = tempfile::tempdir().unwrap();
    let batch = project(&dir).sql("SELECT sign(3)", &Options::default()).unwrap().next().unwrap().unwrap();
    assert_eq!(batch.column(0).as_primitive::<Int64Type>().value(0), 9);
}

#[test]
fn cancelling_stops_that_task_alone() {
    let (dir, (resume, resumed)) = (tempfile::tempdir().unwrap(), sync_channel(0));
    let (project, options) = (project(&dir), Options::default());
    let run = project.spawn(&options, move |project, options| {
        resumed.recv().unwrap();
        project.run(&Request::default(), options)
    });
    run.cancel();
    resume.send(()).unwrap();
    let report = run.wait().unwrap();
    assert!(report.stopped && report.tables[0].1.built.is_empty());
    let mut again = project.submit(Request::default(), &options);
    assert_eq!(again.events().count(), 4);
    assert!(again.wait().unwrap().succeeded());
}
