//! A template compiled against its schema: the steps that write one datum, in the schema's order.
//!
//! Constants are encoded here, once, so compiling also finds what can never fit.

use bumpalo::Bump;

use super::helpers::Helper;
use super::node::{Node, Selector};
use super::{Reads, Scope, numbers};
use crate::avro::{Field, Record, Schema, Type, TypeId, Writer, write_long};
use crate::input::Column;
use crate::support::names::LISTED;
use crate::value::{Checked, Context, Conventions, Problem, Value};

#[derive(Debug)]
pub(crate) enum Plan {
    Bytes(Vec<u8>),
    /// A value that is converted as it is written.
    Value(Node, TypeId),
    /// A plan for each field of the record type.
    Record(TypeId, Vec<Plan>),
    /// The position of a union's branch, and the plan for it.
    Branch(usize, Box<Plan>),
    Match(Selector, Vec<Plan>),
    /// The builder gives null, so there is no message.
    Nothing,
}

impl Plan {
    /// Adds to `reads` the columns of a record that is passed through. The error lists every mistake.
    pub fn compile(
        template: &Node,
        schema: &Schema,
        conventions: &Conventions,
        reads: &mut Reads,
    ) -> Result<Plan, Vec<Problem>> {
        let mut compiler = Compiler {
            schema,
            conventions,
            reads,
            mistakes: Vec::new(),
        };
        let mut template = template.clone();
        numbers::settle(&mut template, schema, schema.root);
        let plan = compiler.root(&template);
        if compiler.mistakes.is_empty() {
            Ok(plan)
        } else {
            Err(compiler.mistakes)
        }
    }

    /// Returns false if the builder gave null.
    pub fn write<'a>(&'a self, scope: &Scope<'a, '_>, writer: &mut Writer<'a>) -> Checked<bool> {
        match self {
            Plan::Nothing => Ok(false),
            Plan::Match(selector, plans) => plans[scope.select(selector)?].write(scope, writer),
            Plan::Value(node, ty) => match scope.eval(node)? {
                Value::Null => Ok(false),
                value => writer.write(*ty, value).map(|()| true),
            },
            _ => self.write_part(None, scope, writer).map(|()| true),
        }
    }

    fn write_part<'a>(
        &'a self,
        field: Option<&Field>,
        scope: &Scope<'a, '_>,
        writer: &mut Writer<'a>,
    ) -> Checked<()> {
        match self {
            Plan::Nothing => {}
            Plan::Bytes(bytes) => writer.out.extend_from_slice(bytes),
            Plan::Value(node, ty) => {
                let written = scope.eval(node).and_then(|value| match field {
                    Some(field) => writer.write_field(field, value),
                    None => writer.write(*ty, value),
                });
                written.map_err(|problem| problem.read_from(node.source()))?;
            }
            Plan::Record(ty, plans) => {
                let Type::Record(record) = &writer.schema[*ty] else {
                    return Ok(());
                };
                for (field, plan) in record.fields.iter().zip(plans) {
                    // Most fields are such, and are spared a call.
                    let written = if let Plan::Value(node @ Node::Path(path), _) = plan
                        && let Some(value) = path.in_place(scope)
                    {
                        writer
                            .write_field(field, value)
                            .map_err(|problem| problem.read_from(node.source()))
                    } else {
                        plan.write_part(Some(field), scope, writer)
                    };
                    written.map_err(|problem| problem.in_field(&field.name))?;
                }
            }
            Plan::Branch(position, plan) => {
                write_long(&mut writer.out, *position as i64);
                plan.write_part(None, scope, writer)?;
            }
            Plan::Match(selector, plans) => {
                plans[scope.select(selector)?].write_part(field, scope, writer)?
            }
        }
        Ok(())
    }
}

struct Compiler<'a> {
    schema: &'a Schema,
    conventions: &'a Conventions,
    reads: &'a mut Reads,
    mistakes: Vec<Problem>,
}

impl<'a> Compiler<'a> {
    fn root(&mut self, node: &Node) -> Plan {
        match node {
            Node::Null => Plan::Nothing,
            Node::Match(selector, results) => Plan::Match(
                (**selector).clone(),
                results.iter().map(|result| self.root(result)).collect(),
            ),
            Node::Path(path) if path.keys.is_empty() => {
                self.pass_through();
                Plan::Value(node.clone(), self.schema.root)
            }
            _ => self.plan(node, self.schema.root),
        }
    }

    /// The record itself is the message, so the schema's fields are a table's columns.
    fn pass_through(&mut self) {
        let columns = &mut self.reads.columns;
        match &self.schema[self.schema.root] {
            Type::Record(record) => {
                let column = |field: &Field| Column {
                    name: field.name.clone(),
                    or_name: None,
                    required: field.default.is_none(),
                };
                columns.wanted.extend(record.fields.iter().map(column));
                columns.no_others = true;
            }
            root => {
                let is_object =
                    |id: &TypeId| matches!(self.schema[*id], Type::Record(_) | Type::Map(_));
                columns.not_a_table = !self.schema.branches(self.schema.root).iter().any(is_object);
                columns.are_objects = self.schema.branches(self.schema.root).iter().all(is_object);
                columns.are_lists = matches!(root, Type::Array(_));
            }
        }
    }

    /// Runs `compile`, and marks the mistakes that it finds with their place.
    fn inside<T>(
        &mut self,
        place: impl Fn(Problem) -> Problem,
        compile: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = std::mem::take(&mut self.mistakes);
        let compiled = compile(self);
        let inner = std::mem::replace(&mut self.mistakes, outer);
        self.mistakes.extend(inner.into_iter().map(place));
        compiled
    }

    fn plan(&mut self, node: &Node, ty: TypeId) -> Plan {
        let schema = self.schema;
        match (node, &schema[ty]) {
            (Node::Map(entries), Type::Record(record)) => {
                return Plan::Record(ty, self.record(entries, record));
            }
            _ if node.is_constant() => return self.constant(node, ty),
            (Node::Match(selector, results), _) => {
                return Plan::Match(
                    (**selector).clone(),
                    results.iter().map(|result| self.plan(result, ty)).collect(),
                );
            }
            (Node::Map(entries), Type::Union(branches)) => {
                let objects = |id: &TypeId| {
                    matches!(
                        schema[*id],
                        Type::Record(_) | Type::Map(_) | Type::Binary(..)
                    )
                };
                let candidates: Vec<usize> = (0..branches.len())
                    .filter(|position| objects(&branches[*position]))
                    .collect();
                match (&entries[..], &candidates[..]) {
                    ([(key, _)], _) if schema.tagged(branches, key).is_some() => {}
                    (_, [only]) => {
                        return Plan::Branch(*only, Box::new(self.plan(node, branches[*only])));
                    }
                    _ => self.check(node, ty),
                }
            }
            _ => self.check(node, ty),
        }
        Plan::Value(node.clone(), ty)
    }

    /// Looks for mistakes inside a node whose value is built first and then written.
    fn check(&mut self, node: &Node, ty: TypeId) {
        let schema = self.schema;
        let is_list = matches!(node, Node::List(_))
            || matches!(node, Node::Each(each) if each.join.is_none());
        match (node, &schema[ty]) {
            (Node::Ruled(inner, _), _) => drop(self.plan(inner, ty)),
            (Node::Call(Helper::Default, arguments), _) => {
                arguments
                    .iter()
                    .filter(|argument| argument.is_constant())
                    .for_each(|argument| drop(self.constant(argument, ty)));
            }
            (Node::Splice(parts), _) if matches!(parts[..], [Node::If(_)]) => {
                self.check(&parts[0], ty)
            }
            (Node::If(block), _) => block[1..]
                .iter()
                .for_each(|branch| drop(self.plan(branch, ty))),
            (Node::Map(entries), Type::Map(inner)) => {
                for (key, value) in entries {
                    self.inside(
                        |problem| problem.in_field(key),
                        |compiler| compiler.plan(value, *inner),
                    );
                }
            }
            (Node::List(items), Type::Array(inner)) => {
                for (index, item) in items.iter().enumerate() {
                    self.inside(
                        |problem| problem.in_item(index),
                        |compiler| compiler.plan(item, *inner),
                    );
                }
            }
            (Node::Each(each), Type::Array(inner)) if is_list => {
                self.inside(
                    |problem| problem.in_field("$item"),
                    |compiler| compiler.plan(&each.item, *inner),
                );
            }
            (Node::Map(_), Type::Binary(..)) => {}
            (_, Type::Union(branches)) if is_list => {
                match branches
                    .iter()
                    .find(|id| matches!(schema[**id], Type::Array(_)))
                {
                    Some(array) => self.check(node, *array),
                    None => self.wrong_kind(ty, "a list"),
                }
            }
            // Which record fits depends on the values, but one must at least have these fields.
            (Node::Map(entries), Type::Union(branches)) => {
                let could_fit = |id: &TypeId| match &schema[*id] {
                    Type::Record(record) => entries
                        .iter()
                        .all(|(key, _)| record.index.exact(key).is_some()),
                    other => matches!(other, Type::Map(_) | Type::Binary(..)),
                };
                if !branches.iter().any(could_fit) {
                    self.wrong_kind(ty, "an object with other keys");
                }
            }
            (Node::Map(_), _) => self.wrong_kind(ty, "an object"),
            _ if is_list => self.wrong_kind(ty, "a list"),
            _ => {}
        }
    }

    fn wrong_kind(&mut self, ty: TypeId, given: &str) {
        self.mistakes.push(Problem::new(format!(
            "expected {}, but the template gives {given}",
            self.schema.describe(ty)
        )));
    }

    fn record(&mut self, entries: &[(String, Node)], record: &'a Record) -> Vec<Plan> {
        let mut nodes = vec![None; record.fields.len()];
        for (key, node) in entries {
            match record.index.exact(key) {
                Some(position) => nodes[position] = Some(node),
                None => self.mistakes.push(record.unknown_field(
                    key,
                    &if self.mistakes.len() < LISTED {
                        record.suggest_field(key)
                    } else {
                        String::new()
                    },
                )),
            }
        }
        let plan = |(field, node): (&Field, Option<&Node>)| {
            self.inside(
                |problem| problem.in_field(&field.name),
                |compiler| match (node, &field.default) {
                    (Some(node), _) => compiler.plan(node, field.ty),
                    (None, Some(default)) => Plan::Bytes(default.clone()),
                    (None, None) => {
                        compiler.mistakes.push(Problem::new(format!(
                            "it is never set, and {}",
                            field.why_required()
                        )));
                        Plan::Nothing
                    }
                },
            )
        };
        record.fields.iter().zip(nodes).map(plan).collect()
    }

    fn constant(&mut self, node: &Node, ty: TypeId) -> Plan {
        let arena = Bump::new();
        let context = Context {
            arena: &arena,
            conventions: self.conventions,
        };
        let mut writer = Writer::new(self.schema, context, Vec::new());
        let value = node.constant(context);
        if let Err(problem) = value.and_then(|value| writer.write(ty, value)) {
            self.mistakes.push(problem);
        }
        Plan::Bytes(writer.out)
    }
}
