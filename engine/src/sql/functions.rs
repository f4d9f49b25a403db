//! Sends the functions of a plan to another process. Those that the analyser made, and those that know
//! their zone, are more than a name.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::execution::SessionState;
use datafusion::logical_expr::ScalarUDF;
use serde::{Deserialize, Serialize};

use super::decimals::{Arithmetic, Operation};
use super::dialect;
use super::exact::Checked;
use super::maps::{Map, Mapped};
use crate::error::{Error, Result};
use crate::time::Zone;

#[derive(Serialize, Deserialize)]
enum Function {
    Checked,
    Decimal(Operation, Vec<DataType>),
    Mapped(Vec<Map>, DataType),
    Zoned(Zone),
}

/// A session that has every function that needs no more than its name.
pub fn session() -> Result<SessionState> {
    Ok(dialect::session(&Zone::utc())?)
}

/// Empty if its name is enough.
pub fn encode(function: &ScalarUDF) -> Result<String> {
    let inner = function.inner();
    let described = if inner.is::<Checked>() {
        Some(Function::Checked)
    } else if let Some(arithmetic) = inner.downcast_ref::<Arithmetic>() {
        Some(Function::Decimal(arithmetic.operation, arithmetic.types.clone()))
    } else if let Some(mapped) = inner.downcast_ref::<Mapped>() {
        Some(Function::Mapped(mapped.maps.clone(), mapped.output.clone()))
    } else {
        dialect::zone_of(function).map(Function::Zoned)
    };
    described.map_or(Ok(String::new()), |function| crate::cluster::encode(&function))
}

pub fn decode(name: &str, encoded: &[u8]) -> Result<Arc<ScalarUDF>> {
    let unknown = || Error::data(format!("the cluster has no function {name}"));
    Ok(match crate::cluster::decode(Some(encoded).filter(|encoded| !encoded.is_empty()).ok_or_else(unknown)?)? {
        Function::Checked => Arc::new(Checked::named(name).ok_or_else(unknown)?),
        Function::Decimal(operation, types) => Arc::new(Arithmetic::function(operation, types)),
        Function::Mapped(maps, output) => Arc::new(Mapped::function(name.into(), maps, output)),
        Function::Zoned(zone) => dialect::session(&zone)?.scalar_functions().get(name).ok_or_else(unknown)?.clone(),
    })
}
