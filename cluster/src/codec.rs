//! Adds Spanwise's plan nodes and functions to those that Ballista can send.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{ScalarUDF, WindowUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use spanwise_engine::cluster::{Barrier, Errand, functions};

/// No protobuf message starts with a zero.
const ERRAND: &[u8] = b"\0";
const BARRIER: &[u8] = b"\0\0";

#[derive(Debug, Default)]
pub(crate) struct Codec(BallistaPhysicalExtensionCodec);

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match (bytes.strip_prefix(ERRAND), inputs) {
            (_, [input]) if bytes == BARRIER => Ok(Barrier::over(input.clone())),
            (Some(errand), [items]) => Errand::decode(&String::from_utf8_lossy(errand), items.clone()),
            _ => self.0.try_decode(bytes, inputs, context, converter),
        }
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        match node.downcast_ref::<Errand>() {
            Some(errand) => errand.encode().map(|text| out.extend([ERRAND, text.as_bytes()].concat())),
            None if node.is::<Barrier>() => {
                out.extend(BARRIER);
                Ok(())
            }
            None => self.0.try_encode(node, out, converter),
        }
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        Ok(functions::decode(name, bytes)?)
    }

    fn try_decode_udwf(&self, name: &str, bytes: &[u8]) -> Result<Arc<WindowUDF>> {
        Ok(functions::decode_window(name, bytes)?)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, out: &mut Vec<u8>) -> Result<()> {
        out.extend(functions::encode_window(function)?.bytes());
        Ok(())
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        out.extend(functions::encode(function)?.bytes());
        Ok(())
    }
}
