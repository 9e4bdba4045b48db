//! A template compiled against its schema: the steps that write one datum, in the schema's order.
//!
//! Constants are encoded here, once, so compiling also finds what can never fit.

use bumpalo::Bump;

use super::helpers::Helper;
use super::node::{Node, Selector};
use super::numbers;
use super::scope::Scope;
use crate::avro::{Field, Record, Schema, Type, TypeId, Writer, write_long};
use crate::input::{Column, Columns};
use crate::support::names::LISTED;
use crate::value::{Checked, Context, Conventions, Problem, Value};

#[derive(Debug)]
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
    /// The builder gives null, so there is no message.
    Nothing,
}

impl Plan {
    /// If the record is passed through, the schema's fields are added to `columns`. The error lists
    /// every mistake.
    pub fn compile(
        template: &Node,
        schema: &Schema,
        conventions: &Conventions,
        columns: &mut Columns,
    ) -> Result<Plan, Vec<Problem>> {
        let mut template = template.clone();
        numbers::mark_for_type(&mut template, schema, schema.root);
        let mut compiler = Compiler {
            schema,
            conventions,
            columns,
            mistakes: Vec::new(),
        };
        let plan = compiler.root(&template);
        if compiler.mistakes.is_empty() {
            Ok(plan)
        } else {
            Err(compiler.mistakes)
        }
    }

    /// Writes a whole datum. It returns false, with nothing written, if the builder gives null. The
    /// problem names every bad field.
    #[inline]
    pub fn write<'a>(&'a self, scope: &Scope<'a, '_>, writer: &mut Writer<'a>) -> Checked<bool> {
        self.write_root(scope, writer)
            .map_err(|first| self.with_other_problems(first, scope, writer.schema))
    }

    fn write_root<'a>(&'a self, scope: &Scope<'a, '_>, writer: &mut Writer<'a>) -> Checked<bool> {
        match self {
            Plan::Nothing => return Ok(false),
            Plan::Match(selector, plans) => {
                return plans[scope.select(selector)?].write_root(scope, writer);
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
            // Most fields are values, and `write_part` cannot be inlined because it is recursive.
            Plan::Value(node, ty) => write_node(node, *ty, Some(field), scope, writer),
            _ => plan.write_part(Some(field), scope, writer),
        };
        written.map_err(|problem| problem.in_field(&field.name))?;
    }
    Ok(())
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
    match field {
        Some(field) => writer.write_field(field, value).map_err(with_source),
        None => writer.write(ty, value).map_err(with_source),
    }
}

struct Compiler<'a> {
    schema: &'a Schema,
    conventions: &'a Conventions,
    columns: &'a mut Columns,
    mistakes: Vec<Problem>,
}

impl<'a> Compiler<'a> {
    /// Plans the whole message. Only here does null mean that there is no message.
    fn root(&mut self, node: &Node) -> Plan {
        match node {
            Node::Null => Plan::Nothing,
            Node::Match(selector, results) => {
                let plans = results.iter().map(|result| self.root(result)).collect();
                Plan::Match(Selector::clone(selector), plans)
            }
            Node::Path(path) if path.keys.is_empty() => {
                self.pass_through();
                Plan::Value(node.clone(), self.schema.root)
            }
            _ => self.plan(node, self.schema.root),
        }
    }

    /// The record itself is the message, so the schema says what the input must look like.
    fn pass_through(&mut self) {
        let schema = self.schema;
        let root = &schema[schema.root];
        if let Type::Record(record) = root {
            for field in &record.fields {
                self.columns.wanted.push(Column {
                    name: field.name.clone(),
                    or_name: None,
                    required: field.default.is_none(),
                });
            }
            self.columns.no_others = true;
            return;
        }
        let branches = schema.branches(schema.root);
        let is_object = |id: &TypeId| schema[*id].is_record_or_map();
        self.columns.not_a_table = !branches.iter().any(is_object);
        self.columns.are_objects = branches.iter().all(is_object);
        self.columns.are_lists = matches!(root, Type::Array(_));
    }

    fn plan(&mut self, node: &Node, ty: TypeId) -> Plan {
        match (node, &self.schema[ty]) {
            (Node::Map(entries), Type::Record(record)) => {
                Plan::Record(ty, self.fields(entries, record))
            }
            _ if node.is_constant() => self.constant(node, ty),
            (Node::Match(selector, results), _) => {
                let plans = results.iter().map(|result| self.plan(result, ty)).collect();
                Plan::Match(Selector::clone(selector), plans)
            }
            (Node::Map(entries), Type::Union(branches)) => {
                self.object_in_union(node, entries, ty, branches)
            }
            _ => {
                self.check(node, ty);
                Plan::Value(node.clone(), ty)
            }
        }
    }

    /// The branch is fixed here if only one takes objects. Otherwise each record's values pick it.
    fn object_in_union(
        &mut self,
        node: &Node,
        entries: &[(String, Node)],
        ty: TypeId,
        branches: &[TypeId],
    ) -> Plan {
        let schema = self.schema;
        if let [(key, _)] = entries
            && schema.tagged(branches, key).is_some()
        {
            return Plan::Value(node.clone(), ty);
        }
        let mut candidates = Vec::new();
        for (position, branch) in branches.iter().enumerate() {
            if let Type::Record(_) | Type::Map(_) | Type::Binary(..) = schema[*branch] {
                candidates.push(position);
            }
        }
        if let [only] = candidates[..] {
            return Plan::Branch(only, Box::new(self.plan(node, branches[only])));
        }
        if !branches
            .iter()
            .any(|branch| takes_keys(&schema[*branch], entries))
        {
            self.wrong_kind(ty, "an object with other keys");
        }
        Plan::Value(node.clone(), ty)
    }

    /// A plan for each of a record's fields, in the schema's order.
    fn fields(&mut self, entries: &[(String, Node)], record: &'a Record) -> Vec<Plan> {
        let mut nodes = vec![None; record.fields.len()];
        for (key, node) in entries {
            match record.index.exact(key) {
                Some(position) => nodes[position] = Some(node),
                None => self.unknown_field(record, key),
            }
        }
        let mut plans = Vec::new();
        for (field, node) in record.fields.iter().zip(nodes) {
            plans.push(self.inside(
                |problem| problem.in_field(&field.name),
                |compiler| compiler.field(field, node),
            ));
        }
        plans
    }

    fn field(&mut self, field: &Field, node: Option<&Node>) -> Plan {
        if let Some(node) = node {
            return self.plan(node, field.ty);
        }
        if let Some(default) = &field.default {
            return Plan::Bytes(default.clone());
        }
        let why = field.why_required();
        self.mistakes
            .push(Problem::new(format!("it is never set, and {why}")));
        Plan::Nothing
    }

    fn constant(&mut self, node: &Node, ty: TypeId) -> Plan {
        let arena = Bump::new();
        let context = Context {
            arena: &arena,
            conventions: self.conventions,
        };
        let mut writer = Writer::new(self.schema, context, Vec::new());
        let written = node
            .constant(context)
            .and_then(|value| writer.write(ty, value));
        if let Err(problem) = written {
            self.mistakes.push(problem);
        }
        Plan::Bytes(writer.out)
    }

    /// Looks for mistakes inside a node that is evaluated whole. Its parts are planned only for the
    /// mistakes that planning finds.
    fn check(&mut self, node: &Node, ty: TypeId) {
        let schema = self.schema;
        match (node, &schema[ty]) {
            (Node::Ruled(inner, _), _) => {
                self.plan(inner, ty);
            }
            (Node::Call(Helper::Default, arguments), _) => {
                for argument in arguments.iter().filter(|argument| argument.is_constant()) {
                    self.constant(argument, ty);
                }
            }
            (Node::Splice(parts), _) if matches!(parts[..], [Node::If(_)]) => {
                self.check(&parts[0], ty)
            }
            (Node::If(block), _) => {
                self.plan(&block.if_true, ty);
                self.plan(&block.if_false, ty);
            }
            (Node::Map(entries), Type::Map(value_type)) => {
                for (key, value) in entries {
                    self.check_inside(|problem| problem.in_field(key), value, *value_type);
                }
            }
            (Node::Map(_), Type::Binary(..)) => {}
            (Node::Map(_), _) => self.wrong_kind(ty, "an object"),
            _ if node.builds_list() => self.check_list(node, ty),
            _ => {}
        }
    }

    fn check_list(&mut self, node: &Node, ty: TypeId) {
        let mut item_type = None;
        for branch in self.schema.branches(ty) {
            if let Type::Array(inner) = self.schema[branch] {
                item_type = Some(inner);
            }
        }
        match (node, item_type) {
            (Node::List(items), Some(item_type)) => {
                for (index, item) in items.iter().enumerate() {
                    self.check_inside(|problem| problem.in_item(index), item, item_type);
                }
            }
            (Node::Each(each), Some(item_type)) => {
                self.check_inside(|problem| problem.in_field("$item"), &each.item, item_type);
            }
            _ => self.wrong_kind(ty, "a list"),
        }
    }

    fn check_inside(&mut self, place: impl Fn(Problem) -> Problem, node: &Node, ty: TypeId) {
        self.inside(place, |compiler| compiler.plan(node, ty));
    }

    /// Runs `compile`, and marks the mistakes that it finds with their place.
    fn inside(
        &mut self,
        place: impl Fn(Problem) -> Problem,
        compile: impl FnOnce(&mut Self) -> Plan,
    ) -> Plan {
        let outer_mistakes = std::mem::take(&mut self.mistakes);
        let plan = compile(self);
        let inner_mistakes = std::mem::replace(&mut self.mistakes, outer_mistakes);
        self.mistakes.extend(inner_mistakes.into_iter().map(place));
        plan
    }

    fn unknown_field(&mut self, record: &Record, key: &str) {
        // Each hint looks at every field, so only the first few mistakes get one.
        let hint = if self.mistakes.len() < LISTED {
            record.suggest_field(key)
        } else {
            String::new()
        };
        self.mistakes.push(record.unknown_field(key, &hint));
    }

    fn wrong_kind(&mut self, ty: TypeId, given: &str) {
        let wanted = self.schema.describe(ty);
        self.mistakes.push(Problem::new(format!(
            "expected {wanted}, but the template gives {given}"
        )));
    }
}

/// Whether the type could take an object with these keys, if its values were right.
fn takes_keys(ty: &Type, entries: &[(String, Node)]) -> bool {
    match ty {
        Type::Record(record) => entries
            .iter()
            .all(|(key, _)| record.index.exact(key).is_some()),
        Type::Map(_) | Type::Binary(..) => true,
        _ => false,
    }
}
