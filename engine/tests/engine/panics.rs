//! A panic in one model fails that model and names it. The others go on.

use arrow::datatypes::DataType;
use spanwise_engine::connector::Connectors;
use spanwise_engine::datafusion::common::Result;
use spanwise_engine::datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use spanwise_engine::{Action, Project, Request};

use crate::memory::{World, at, options, query};

const FILE: &str = r#"
    [sources.a]
    type = "memory"
    feed = "a"
    time = "t"
    every = "day"
    start = "2025-01-01"
    through = "2025-01-02"

    [models.bad]
    time = "t"
    sql = "SELECT t, k, faulty(v) AS v FROM a"

    [models.after]
    time = "t"
    sql = "SELECT * FROM bad"

    [models.good]
    time = "t"
    sql = "SELECT t, k, v + 1 AS v FROM a"
"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Fault {
    None,
    Planning,
    Running,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Faulty(Fault, Signature);

impl ScalarUDFImpl for Faulty {
    fn name(&self) -> &str {
        "faulty"
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        assert!(self.0 != Fault::Planning, "no type");
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        assert!(self.0 != Fault::Running, "no value");
        Ok(args.args[0].clone())
    }
}

fn project(world: &World, fault: Fault) -> Project {
    let function = Faulty(fault, Signature::any(1, Volatility::Immutable));
    world.project_with(FILE, Connectors::default().function(function.into()))
}

fn assert_names_bad(error: &str, cause: &str) {
    assert!(error.starts_with("bad") && error.contains("internal error") && error.contains(cause), "{error}");
}

#[test]
fn a_panic_fails_one_model_in_every_command() {
    let all = Request::default();
    let options = options(at("2025-02-01"));
    for (fault, cause) in [(Fault::Planning, "no type"), (Fault::Running, "no value")] {
        for is_built in [false, true] {
            let world = World::default();
            let noon = at("2025-01-01T12:00Z");
            if is_built {
                world.edit("a", |feed| feed.rows = vec![[noon, 0, 0]]);
                assert!(project(&world, Fault::None).run(&all, &options).unwrap().succeeded());
            }
            world.edit("a", |feed| feed.rows = vec![[noon, 0, 5]]);
            let faulty = project(&world, fault);

            let report = faulty.run(&all, &options).unwrap();
            assert_names_bad(&report.table("bad").unwrap().failed[0].error.to_string(), cause);
            assert_eq!(report.table("after").unwrap().blocked[0], "2025-01-01");
            assert_eq!(query(&faulty, "SELECT * FROM good").unwrap(), [[noon, 0, 6]]);

            let status = faulty.status(&all, &options).unwrap();
            let bad = &status.tables[1].1;
            assert_names_bad(bad.error.as_ref().or(bad.spans[0].reason.as_ref()).unwrap(), cause);

            let verdict = faulty.verify(&all, &options).unwrap();
            assert!(!verdict.tables[1].1.failed.is_empty());
            if is_built || fault == Fault::Planning {
                assert_names_bad(&verdict.tables[1].1.failed[0].error.to_string(), cause);
            }
            assert_eq!(verdict.tables[3].1.verified, 2);

            if fault == Fault::Planning {
                let plan = faulty.plan(&all, &options).unwrap();
                assert_eq!(plan.tables[1].1.steps[0].action, Action::Fail);
                assert_names_bad(&plan.tables[1].1.steps[0].reason, cause);
                assert_eq!(plan.tables[3].1.fresh, 2);
            }

            let mended = project(&world, Fault::None);
            assert!(mended.run(&all, &options).unwrap().succeeded());
            assert_eq!(query(&mended, "SELECT * FROM after").unwrap(), [[noon, 0, 5]]);
        }
    }
}
