//! `to_timestamp` and its kin, giving instants in the session's zone. The stock ones take seconds since
//! 1970 for a wall time there, and fail on a column of text.

use std::sync::Arc;

use arrow::array::make_array;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

pub(super) const NAMES: [&str; 6] = [
    "to_timestamp",
    "to_timestamp_seconds",
    "to_timestamp_millis",
    "to_timestamp_micros",
    "to_timestamp_nanos",
    "from_unixtime",
];

#[derive(Debug, PartialEq, Eq, Hash)]
struct InZone {
    zoned: ScalarUDF,
    zoneless: ScalarUDF,
    zone: Arc<str>,
}

pub(super) fn in_zone(stock: &ScalarUDF, zone: Arc<str>) -> ScalarUDF {
    let zoneless = stock.inner().with_updated_config(&ConfigOptions::new()).unwrap_or_else(|| stock.clone());
    InZone { zoned: stock.clone(), zoneless, zone }.into()
}

impl ScalarUDFImpl for InZone {
    fn name(&self) -> &str {
        self.zoned.name()
    }

    fn signature(&self) -> &Signature {
        self.zoned.signature()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("its field says")
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let field = self.zoned.return_field_from_args(arguments)?;
        Ok(match field.data_type() {
            DataType::Timestamp(unit, None) => {
                Arc::new(field.as_ref().clone().with_data_type(DataType::Timestamp(*unit, Some(self.zone.clone()))))
            }
            _ => field,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (wanted, rows) = (call.return_type().clone(), call.number_rows);
        let is_number = call.args.first().is_some_and(|first| first.data_type().is_numeric());
        // Its own check of the result's type is what fails.
        let instants =
            if is_number { &self.zoneless } else { &self.zoned }.inner().invoke_with_args(call)?.to_array(rows)?;
        Ok(make_array(instants.to_data().into_builder().data_type(wanted).build()?).into())
    }
}
