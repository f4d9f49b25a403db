//! Sends the functions of a plan to another process. Those that the binder made are more than a name.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{ScalarUDF, WindowUDF};
use serde::{Deserialize, Serialize};

use super::arithmetic::Arithmetic;
use super::library::{Description, Scalar};
use super::maps::{Map, Mapped};
use super::range_window::{Frame, RangeWindow};
use super::session::state_in;
use crate::error::{Error, Result};
use crate::time::Zone;

#[derive(Serialize, Deserialize)]
enum Function {
    Scalar(Description),
    Arithmetic(Arithmetic),
    Mapped(Vec<Map>, DataType),
}

/// A session that has every function that needs no more than its name.
pub fn session() -> Result<SessionState> {
    state_in(&Zone::utc())
}

/// Empty if its name is enough.
pub fn encode(function: &ScalarUDF) -> Result<String> {
    let inner = function.inner();
    let described = if let Some(scalar) = inner.downcast_ref::<Scalar>() {
        Function::Scalar(scalar.description.clone())
    } else if let Some(arithmetic) = inner.downcast_ref::<Arithmetic>() {
        Function::Arithmetic(arithmetic.clone())
    } else if let Some(mapped) = inner.downcast_ref::<Mapped>() {
        Function::Mapped(mapped.maps.clone(), mapped.output.clone())
    } else {
        return Ok(String::new());
    };
    crate::cluster::encode(&described)
}

pub fn decode(name: &str, encoded: &[u8]) -> Result<Arc<ScalarUDF>> {
    if encoded.is_empty() {
        return Err(unknown(name));
    }
    Ok(Arc::new(match crate::cluster::decode(encoded)? {
        Function::Scalar(description) => {
            let state = state_in(&description.zone)?;
            let stock = |name: &str| state.scalar_functions().get(name).cloned();
            Scalar::described(description, stock).ok_or_else(|| unknown(name))?.into()
        }
        Function::Arithmetic(arithmetic) => arithmetic.into(),
        Function::Mapped(maps, output) => Mapped::function(name.into(), maps, output),
    }))
}

/// Empty if its name is enough.
pub fn encode_window(function: &WindowUDF) -> Result<String> {
    let range = function.inner().downcast_ref::<RangeWindow>();
    range.map_or(Ok(String::new()), |range| crate::cluster::encode(&range.frame))
}

pub fn decode_window(name: &str, encoded: &[u8]) -> Result<Arc<WindowUDF>> {
    let frame: Frame = crate::cluster::decode(encoded).map_err(|_| unknown(name))?;
    let function = session()?.aggregate_functions().get(&frame.aggregate).cloned();
    Ok(Arc::new(RangeWindow { function: function.ok_or_else(|| unknown(&frame.aggregate))?, frame }.into()))
}

fn unknown(name: &str) -> Error {
    Error::data(format!("the cluster has no function {name}"))
}
