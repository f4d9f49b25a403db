//! The engine through its public API, over a source and a store that live in memory.
#![allow(clippy::unwrap_used)]

mod calendars;
mod commits;
mod draw;
mod incremental;
mod keyed;
mod memory;
mod oracle;
mod panics;
mod simulation;
mod store;
mod tasks;
mod upgrade;

/// Runs `case` for the seeds in `SPANWISE_SEEDS` (such as `0..10000`), or for the first `usual`.
fn for_seeds(usual: u64, case: impl Fn(u64) + Sync) {
    let given = std::env::var("SPANWISE_SEEDS").ok();
    let seeds = given.as_deref().and_then(|range| range.split_once(".."));
    let seeds = seeds.map_or(0..usual, |(first, end)| first.parse().unwrap()..end.parse().unwrap());
    let threads = std::thread::available_parallelism().unwrap().get();
    let failed = std::sync::Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for thread in 0..threads {
            let (seeds, case, failed) = (seeds.clone(), &case, &failed);
            let own = move || {
                for seed in seeds.skip(thread).step_by(threads).take_while(|_| failed.lock().unwrap().len() < 3) {
                    if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case(seed))).is_err() {
                        failed.lock().unwrap().push(seed);
                    }
                }
            };
            std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, own).unwrap();
        }
    });
    assert_eq!(*failed.lock().unwrap(), [0; 0], "these seeds failed");
}
