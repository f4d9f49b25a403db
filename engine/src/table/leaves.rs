//! Edits the values at the leaves of a nested array.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{DataType, FieldRef};

use crate::error::Result;
use crate::values::NanoTimes;

/// `edit` gets each leaf with the type that `guide` has in its place. A member that `guide` lacks is left alone.
pub(super) fn map_leaves(
    array: &ArrayRef,
    guide: &DataType,
    edit: &impl Fn(&ArrayRef, &DataType) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    use DataType as A;
    let item_of = |ty: &DataType| match ty {
        A::List(item) | A::LargeList(item) | A::FixedSizeList(item, _) | A::Map(item, _) => Some(item.clone()),
        A::ListView(item) | A::LargeListView(item) => Some(item.clone()),
        _ => None,
    };
    let retyped = |field: &FieldRef, array: &ArrayRef| -> FieldRef {
        Arc::new(field.as_ref().clone().with_data_type(array.data_type().clone()))
    };
    let (ty, children) = match (array.data_type(), guide) {
        (_, A::Dictionary(_, values)) => return map_leaves(array, values, edit),
        (own, _) if NanoTimes::is_carried_by(own) => return edit(array, guide),
        (A::Struct(own), A::Struct(guides)) => {
            let member = |(field, member): (&FieldRef, &ArrayRef)| {
                let similar = || guides.iter().find(|guide| guide.name().eq_ignore_ascii_case(field.name()));
                let guide = guides.iter().find(|guide| guide.name() == field.name()).or_else(similar);
                guide.map_or(Ok(member.clone()), |guide| map_leaves(member, guide.data_type(), edit))
            };
            let members = own.iter().zip(array.as_struct().columns()).map(member).collect::<Result<Vec<_>>>()?;
            (A::Struct(own.iter().zip(&members).map(|(field, member)| retyped(field, member)).collect()), members)
        }
        (own, _) if let Some((item, guide)) = item_of(own).zip(item_of(guide)) => {
            let items = make_array(array.to_data().child_data()[0].clone());
            let guide = match (own, item.data_type(), guide.data_type()) {
                // Writers have various names for a map's key and value.
                (A::Map(..), A::Struct(own), A::Struct(guides)) => {
                    let named = |(own, guide): (&FieldRef, &FieldRef)| guide.as_ref().clone().with_name(own.name());
                    A::Struct(own.iter().zip(guides).map(named).collect())
                }
                (.., guide) => guide.clone(),
            };
            let items = map_leaves(&items, &guide, edit)?;
            let item = retyped(&item, &items);
            let ty = match own {
                A::LargeList(_) => A::LargeList(item),
                A::FixedSizeList(_, size) => A::FixedSizeList(item, *size),
                A::ListView(_) => A::ListView(item),
                A::LargeListView(_) => A::LargeListView(item),
                A::Map(_, is_sorted) => A::Map(item, *is_sorted),
                _ => A::List(item),
            };
            (ty, vec![items])
        }
        _ => return edit(array, guide),
    };
    if ty == *array.data_type() {
        return Ok(array.clone());
    }
    let children = children.iter().map(|child| child.to_data()).collect();
    Ok(make_array(array.to_data().into_builder().data_type(ty).child_data(children).build()?))
}
