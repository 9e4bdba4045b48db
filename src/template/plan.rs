//! A template compiled against its schema: the steps that write one datum, in the schema's order.

use super::node::{Each, Node, Selector};
use super::scope::Scope;
use crate::avro::{Field, Type, TypeId, Writer, write_long};
use crate::value::{Checked, Problem, Value};

/// Like a [`Node`], it has a plain tag.
#[derive(Debug)]
#[repr(u8)]
pub(crate) enum Plan {
    /// A constant or a default, already encoded.
    Bytes(Vec<u8>),
    /// A node that is evaluated, and then written as the type.
    Value(Node, TypeId),
    /// A record type, and a plan for each of its fields.
    Record(TypeId, Vec<Plan>),
    /// The position of a union's branch, and the plan for that branch.
    Branch(usize, Box<Plan>),
    /// A `$match`, and a plan for each of its results.
    Match(Selector, Vec<Plan>),
    Each(Box<EachPlan>),
    /// The builder gives null, so there is no message.
    Nothing,
}

/// A `$each` that gives one item of an array for each of its own, so that they are written as they
/// are made.
#[derive(Debug)]
pub(crate) struct EachPlan {
    pub each: Each,
    /// The array, or a union that has it.
    pub ty: TypeId,
    /// The array's position in that union.
    pub branch: Option<usize>,
    pub item: Plan,
}

impl Plan {
    /// Writes a whole datum. It returns false, with nothing written, if the builder gives null.
    pub fn write<'a>(&'a self, scope: &Scope<'a, '_>, writer: &mut Writer<'a>) -> Checked<bool> {
        match self {
            Plan::Nothing => return Ok(false),
            Plan::Match(selector, plans) => {
                return plans[scope.select(selector)?].write(scope, writer);
            }
            Plan::Value(node, ty) => match scope.eval(node)? {
                Value::Null => return Ok(false),
                value => writer.write(*ty, value)?,
            },
            _ => self.write_part(None, scope, writer)?,
        }
        Ok(true)
    }

    /// Writes part of a datum. If the part is a `field`, an absent value takes the field's default.
    fn write_part<'a>(
        &'a self,
        field: Option<&Field>,
        scope: &Scope<'a, '_>,
        writer: &mut Writer<'a>,
    ) -> Checked<()> {
        match self {
            Plan::Nothing => {}
            Plan::Bytes(bytes) => writer.out.extend_from_slice(bytes),
            Plan::Value(node, ty) => write_node(node, *ty, field, scope, writer)?,
            Plan::Record(ty, plans) => write_record(*ty, plans, scope, writer)?,
            Plan::Each(plan) => write_each(plan, field, scope, writer)?,
            Plan::Branch(position, plan) => {
                write_long(&mut writer.out, *position as i64);
                plan.write_part(None, scope, writer)?;
            }
            Plan::Match(selector, plans) => {
                plans[scope.select(selector)?].write_part(field, scope, writer)?;
            }
        }
        Ok(())
    }
}

#[inline(never)]
fn write_record<'a>(
    ty: TypeId,
    plans: &'a [Plan],
    scope: &Scope<'a, '_>,
    writer: &mut Writer<'a>,
) -> Checked<()> {
    let Type::Record(record) = &writer.schema[ty] else {
        return Ok(());
    };
    for (field, plan) in record.fields.iter().zip(plans) {
        let written = match plan {
            // Most fields are one of these, and `write_part` cannot be inlined because it is
            // recursive.
            Plan::Bytes(bytes) => {
                writer.out.extend_from_slice(bytes);
                continue;
            }
            Plan::Value(node, ty) => write_node(node, *ty, Some(field), scope, writer),
            _ => plan.write_part(Some(field), scope, writer),
        };
        written.map_err(|problem| problem.in_field(&field.name))?;
    }
    Ok(())
}

fn write_each<'a>(
    plan: &'a EachPlan,
    field: Option<&Field>,
    scope: &Scope<'a, '_>,
    writer: &mut Writer<'a>,
) -> Checked<()> {
    let list = match scope.list_of(&plan.each)? {
        Value::List(list) => list,
        missing => return writer.write_in(field, plan.ty, missing),
    };
    if let Some(position) = plan.branch {
        write_long(&mut writer.out, position as i64);
    }
    writer.write_array_with(list.len(), |writer| {
        scope.visit_items(&plan.each, list, |item_scope| {
            plan.item.write_part(None, item_scope, writer)?;
            writer.check_size()
        })
    })
}

#[inline(always)]
fn write_node<'a>(
    node: &'a Node,
    ty: TypeId,
    field: Option<&Field>,
    scope: &Scope<'a, '_>,
    writer: &mut Writer<'a>,
) -> Checked<()> {
    let with_source = |problem: Problem| problem.read_from(node.source());
    let value = scope.eval(node).map_err(with_source)?;
    writer.write_in(field, ty, value).map_err(with_source)
}
