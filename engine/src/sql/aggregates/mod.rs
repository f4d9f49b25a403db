//! The aggregates that DataFusion runs for us. `library/aggregates.rs` puts SQL's together from these.
//!
//! Those on the hot path are DataFusion's, [mended](stock) where they are wrong. Each of the others is a
//! [fold](fold::Fold), which then works in groups, on several cores, with DISTINCT, and over any window frame.

mod collect;
mod encoding;
mod fold;
mod folded;
mod moments;
mod numbers;
mod pick;
mod quantiles;
mod sliding;
mod state;
mod stock;
mod summaries;
mod sums;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::functions_aggregate::approx_percentile_cont_with_weight::approx_percentile_cont_with_weight_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::AggregateUDF;
pub(super) use encoding::sort_keys;

use crate::error::{Error, Result};

/// A function's name is enough to find it again in another process.
pub(super) fn functions() -> Vec<AggregateUDF> {
    let untouched = [count_udaf(), approx_percentile_cont_with_weight_udaf()].map(Arc::unwrap_or_clone).to_vec();
    [
        untouched,
        stock::functions(),
        numbers::functions(),
        moments::functions(),
        pick::functions(),
        summaries::functions(),
        quantiles::functions(),
    ]
    .concat()
}

pub(super) fn function(name: &str) -> Result<Arc<AggregateUDF>> {
    static BY_NAME: LazyLock<HashMap<String, Arc<AggregateUDF>>> =
        LazyLock::new(|| functions().into_iter().map(|function| (function.name().into(), function.into())).collect());
    BY_NAME.get(name).cloned().ok_or_else(|| Error::internal(format!("there is no aggregate {name}")))
}
