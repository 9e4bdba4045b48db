//! Finds every bad field of a record. Writing stops at the first, so this runs only for a record
//! that has already failed.

use super::node::{Each, Node};
use super::plan::Plan;
use super::scope::Scope;
use crate::avro::{Field, Record, Schema, Type, TypeId, Writer};
use crate::value::{Checked, Problem, Problems, Value};

impl Plan {
    /// Adds the problems of the record's fields to the one that stopped its message.
    #[cold]
    pub fn with_other_problems<'a>(
        &'a self,
        first: Problem,
        scope: &Scope<'a, '_>,
        schema: &'a Schema,
    ) -> Problem {
        scope.with_further_problems(first, || {
            let writer = Writer::new(schema, scope.context, Vec::new());
            Diagnosis { writer }.plan(self, None, scope)
        })
    }
}

impl Scope<'_, '_> {
    /// Adds what `search` finds to a record's first problem, unless that forbids more work.
    #[cold]
    pub fn with_further_problems(
        &self,
        first: Problem,
        search: impl FnOnce() -> Checked<()>,
    ) -> Problem {
        if !first.is_wrong_value() {
            return first;
        }
        // What the rest of a bad record shows of dates and numbers must not decide for other ones.
        let evidence = self.context.conventions.evidence();
        let outcome = search();
        self.context.conventions.restore(evidence);
        match outcome {
            Ok(()) => first,
            Err(found) => first.with_others(found),
        }
    }
}

struct Diagnosis<'a> {
    writer: Writer<'a>,
}

impl<'a> Diagnosis<'a> {
    fn plan(
        &mut self,
        plan: &'a Plan,
        field: Option<&Field>,
        scope: &Scope<'a, '_>,
    ) -> Checked<()> {
        match plan {
            Plan::Nothing | Plan::Bytes(_) => Ok(()),
            Plan::Value(node, ty) => self.node(node, field, *ty, scope),
            Plan::Branch(_, plan) => self.plan(plan, None, scope),
            Plan::Match(selector, plans) => {
                self.plan(&plans[scope.select(selector)?], field, scope)
            }
            Plan::Each(plan) => match scope.list_of(&plan.each)? {
                Value::List(list) => {
                    self.items(&plan.each, list, scope, |diagnosis, item_scope| {
                        diagnosis.plan(&plan.item, None, item_scope)
                    })
                }
                missing => self.writer.diagnose(field, plan.ty, missing),
            },
            Plan::Record(ty, plans) => {
                let Type::Record(record) = &self.writer.schema[*ty] else {
                    return Ok(());
                };
                let mut problems = Problems::default();
                for (field, plan) in record.fields.iter().zip(plans) {
                    let outcome = self.plan(plan, Some(field), scope);
                    problems.note(outcome.map_err(|problem| problem.in_field(&field.name)))?;
                }
                problems.finish()
            }
        }
    }

    /// A node that gives a value is judged by that. One that fails is taken apart, if it has parts.
    fn node(
        &mut self,
        node: &'a Node,
        field: Option<&Field>,
        ty: TypeId,
        scope: &Scope<'a, '_>,
    ) -> Checked<()> {
        let outcome = match scope.eval(node) {
            Ok(value) => self.writer.diagnose(field, ty, value),
            Err(problem) if problem.is_wrong_value() => {
                let in_parts = self.parts(node, field, ty, scope);
                in_parts.and(Err(problem))
            }
            Err(problem) => Err(problem),
        };
        outcome.map_err(|problem| problem.read_from(node.source()))
    }

    fn parts(
        &mut self,
        node: &'a Node,
        field: Option<&Field>,
        ty: TypeId,
        scope: &Scope<'a, '_>,
    ) -> Checked<()> {
        let schema = self.writer.schema;
        let target = &schema[schema.only_branch(ty).unwrap_or(ty)];
        let mut problems = Problems::default();
        match (node, target) {
            (Node::Ruled(inner, _), _) if inner.builds_list() => {
                return self.node(inner, field, ty, scope);
            }
            (Node::Match(selector, results), _) => {
                return self.node(&results[scope.select(selector)?], field, ty, scope);
            }
            (Node::Each(each), Type::Array(item_type)) if node.builds_list() => {
                if let Value::List(list) = scope.list_of(each)? {
                    return self.items(each, list, scope, |diagnosis, item_scope| {
                        diagnosis.node(&each.item, None, *item_type, item_scope)
                    });
                }
            }
            (Node::KeyedMap(entries), Type::Map(value_type)) => {
                for entry in entries {
                    let outcome = scope.key(entry).and_then(|key| {
                        let outcome = self.node(&entry.value, None, *value_type, scope);
                        outcome.map_err(|problem| problem.in_key(key))
                    });
                    problems.note(outcome)?;
                }
            }
            (Node::Map(entries), Type::Record(record)) => {
                return self.fields(entries, record, scope);
            }
            (Node::List(items), Type::Array(item_type)) => {
                for (index, item) in items.iter().enumerate() {
                    let outcome = self.node(item, None, *item_type, scope);
                    problems.note(outcome.map_err(|problem| problem.in_item(index)))?;
                }
            }
            (Node::Map(entries), Type::Map(value_type)) => {
                for (key, value) in entries {
                    let outcome = self.node(value, None, *value_type, scope);
                    problems.note(outcome.map_err(|problem| problem.in_field(key)))?;
                }
            }
            _ => {}
        }
        problems.finish()
    }

    /// Calls `judge` with the scope of each item that passes `$where`.
    fn items(
        &mut self,
        each: &'a Each,
        list: &'a [Value<'a>],
        scope: &Scope<'a, '_>,
        judge: impl Fn(&mut Self, &Scope<'a, '_>) -> Checked<()>,
    ) -> Checked<()> {
        let mut problems = Problems::default();
        scope.visit_all_items(list, |item_scope| {
            let outcome = match item_scope.passes_filter(each) {
                Ok(true) => judge(self, item_scope),
                Ok(false) => Ok(()),
                Err(problem) => Err(problem),
            };
            problems.note(outcome.map_err(|problem| problem.in_item(item_scope.index)))
        })?;
        problems.finish()
    }

    fn fields(
        &mut self,
        entries: &'a [(String, Node)],
        record: &'a Record,
        scope: &Scope<'a, '_>,
    ) -> Checked<()> {
        let mut problems = Problems::default();
        for (key, node) in entries {
            let Some(position) = record.index.exact(key) else {
                continue;
            };
            let field = &record.fields[position];
            let outcome = self.node(node, Some(field), field.ty, scope);
            problems.note(outcome.map_err(|problem| problem.in_field(key)))?;
        }
        problems.finish()
    }
}
