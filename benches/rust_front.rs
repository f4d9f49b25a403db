//! The Rust API as a program would use it, for fronts.py: `rust_front DIR [QUERY]`.

use std::sync::Arc;

use spanwise_engine::{Options, Project, Request, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let project = Arc::new(Project::open(arguments.next().unwrap_or_default(), &spanwise_connectors::all())?);
    match arguments.next() {
        None => assert!(project.submit(Request::default(), &Options::default()).wait()?.succeeded()),
        Some(query) => {
            let rows = project.sql(&query, &Options::default())?.map(|batch| Ok(batch?.num_rows()));
            println!("{}", rows.sum::<Result<usize>>()?);
        }
    }
    Ok(())
}
