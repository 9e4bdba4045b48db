//! Compiles a template against its schema, into a [`Plan`].
//!
//! Constants are encoded here, once, so compiling also finds what can never fit.

use bumpalo::Bump;

use super::helpers::Gives;
use super::node::{Each, Entry, Node, Selector};
use super::numbers;
use super::plan::{EachPlan, Plan};
use crate::avro::{Field, Record, Schema, Type, TypeId, Writer};
use crate::input::{Column, Columns};
use crate::support::names::LISTED;
use crate::value::{Context, Conventions, Problem};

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
}

struct Compiler<'a> {
    schema: &'a Schema,
    conventions: &'a Conventions,
    columns: &'a mut Columns,
    mistakes: Vec<Problem>,
}

struct Array {
    item_type: TypeId,
    /// Its position, if it is a branch of a union.
    branch: Option<usize>,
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
            _ => match self.plan(node, self.schema.root) {
                // A list that is null must give no message.
                Plan::Each(_) => Plan::Value(node.clone(), self.schema.root),
                plan => plan,
            },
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
            (Node::KeyedMap(entries), _) => self.keyed_map(node, entries, ty),
            (Node::Each(each), _) if each.total.is_none() => self.each(node, each, ty),
            _ => {
                self.check(node, ty);
                Plan::Value(node.clone(), ty)
            }
        }
    }

    /// In a union the branch is fixed here, so that no key from a record is taken for a tag.
    fn keyed_map(&mut self, node: &Node, entries: &[Entry], ty: TypeId) -> Plan {
        let schema = self.schema;
        for (position, branch) in schema.branches(ty).into_iter().enumerate() {
            let Type::Map(value_type) = schema[branch] else {
                continue;
            };
            for entry in entries {
                self.check_inside(|problem| problem.in_key("*"), &entry.value, value_type);
            }
            let plan = Plan::Value(node.clone(), branch);
            if branch == ty {
                return plan;
            }
            return Plan::Branch(position, Box::new(plan));
        }
        self.wrong_kind(ty, "a map, as one of its keys is a template");
        Plan::Nothing
    }

    fn each(&mut self, node: &Node, each: &Each, ty: TypeId) -> Plan {
        let Some(array) = self.array_in(ty) else {
            return Plan::Nothing;
        };
        let item = self.inside(
            |problem| problem.in_field("$item"),
            |compiler| compiler.plan(&each.item, array.item_type),
        );
        // An array starts with its length, which these leave unknown until the end.
        if each.filter.is_some() || each.unique {
            return Plan::Value(node.clone(), ty);
        }
        Plan::Each(Box::new(EachPlan {
            each: each.clone(),
            ty,
            branch: array.branch,
            item,
        }))
    }

    /// The array that a type is or has. It is a mistake if there is none.
    fn array_in(&mut self, ty: TypeId) -> Option<Array> {
        for (position, branch) in self.schema.branches(ty).into_iter().enumerate() {
            if let Type::Array(item_type) = self.schema[branch] {
                let branch = (branch != ty).then_some(position);
                return Some(Array { item_type, branch });
            }
        }
        self.wrong_kind(ty, "a list");
        None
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
            (Node::Call(call), _) if call.gives() == Gives::OneOfArguments => {
                for argument in &call.arguments {
                    self.plan(argument, ty);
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
            (Node::List(items), _) => {
                let Some(array) = self.array_in(ty) else {
                    return;
                };
                for (index, item) in items.iter().enumerate() {
                    self.check_inside(|problem| problem.in_item(index), item, array.item_type);
                }
            }
            _ => {
                let gives = node.gives();
                let may_fit = |branch: &TypeId| gives.may_fit(&schema[*branch]);
                if !schema.branches(ty).iter().any(may_fit) {
                    self.wrong_kind(ty, gives.describe());
                }
            }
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
