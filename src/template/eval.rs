//! Gives a template's value for one record.

use std::sync::LazyLock;

use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};

use super::compare::is_true;
use super::helpers::count_value;
use super::node::{Builtin, Entry, If, Node, Rules};
use super::record_keys::RecordKeys;
use super::scope::{Scope, Stamp};
use crate::support::message_id::MessageId;
use crate::value::{Checked, Context, Moment, Problem, Value, check_room};

const NANOS_PER_MICROSECOND: i64 = 1000;

impl Node {
    /// The value of a node that [is constant](Node::is_constant).
    pub fn constant<'a>(&'a self, context: Context<'a>) -> Checked<Value<'a>> {
        static NO_KEYS: LazyLock<RecordKeys> = LazyLock::new(RecordKeys::default);
        let stamp = Stamp::new(MessageId::NIL, 0);
        Scope::new(Value::Null, context, &NO_KEYS, &stamp).eval(self)
    }
}

impl<'a> Scope<'a, '_> {
    /// The usual nodes are told apart in each caller, which saves a call of a large function.
    #[inline(always)]
    pub fn eval(&self, node: &'a Node) -> Checked<Value<'a>> {
        match node {
            Node::Path(path) => self.look_up(path),
            Node::Text(text) => Ok(Value::Text(text)),
            Node::Number(digits) => Ok(Value::Number(digits)),
            Node::Call(call) => call.run(self),
            Node::Ruled(inner, rules) => self.ruled(inner, rules),
            _ => self.eval_any(node),
        }
    }

    fn eval_any(&self, node: &'a Node) -> Checked<Value<'a>> {
        match node {
            Node::Null => Ok(Value::Null),
            Node::Bool(value) => Ok(Value::bool(*value)),
            Node::Number(digits) => Ok(Value::Number(digits)),
            Node::Text(text) => Ok(Value::Text(text)),
            Node::Path(path) => self.look_up(path),
            Node::Builtin(builtin) => Ok(self.builtin(*builtin)),
            Node::Call(call) => call.run(self),
            Node::Splice(parts) => self.splice(parts),
            Node::If(block) => self.eval_any(self.branch(block)?),
            Node::Amount(inner) => self.amount(inner),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.object(entries),
            Node::KeyedMap(entries) => self.keyed_object(entries),
            Node::Match(selector, results) => self.eval_any(&results[self.select(selector)?]),
            Node::Each(each) => self.each(each),
            Node::Ruled(inner, rules) => self.ruled(inner, rules),
        }
    }

    /// Whether a condition holds.
    pub fn holds(&self, condition: &'a Node) -> Checked<bool> {
        is_true(self.present(condition)?)
    }

    /// A value that a decision rests on. It is an error if it is absent.
    pub(super) fn present(&self, node: &'a Node) -> Checked<Value<'a>> {
        match self.eval(node)? {
            Value::Absent(path) => Err(absent_in_condition(path)),
            value => Ok(value),
        }
    }

    /// The branch of an `#if` that its condition picks.
    pub(super) fn branch(&self, block: &'a If) -> Checked<&'a Node> {
        if self.holds(&block.condition)? {
            Ok(&block.if_true)
        } else {
            Ok(&block.if_false)
        }
    }

    #[inline(never)]
    fn ruled(&self, inner: &'a Node, rules: &'a Rules) -> Checked<Value<'a>> {
        let value = self.eval(inner)?;
        self.check_rules(value, rules)?;
        Ok(value)
    }

    fn builtin(&self, builtin: Builtin) -> Value<'a> {
        let arena = self.context.arena;
        let id_text = |id: MessageId| Value::Text(id.write(arena.alloc([0; 36])));
        match builtin {
            Builtin::Now => {
                Value::Time(arena.alloc(Moment::utc(self.stamp.now, NANOS_PER_MICROSECOND)))
            }
            Builtin::Index => count_value(self.index, arena),
            Builtin::MessageId => id_text(self.stamp.message_id()),
            Builtin::Rows => Value::List(self.rows),
            Builtin::Uuid => id_text(self.stamp.next_uuid()),
        }
    }

    fn list(&self, nodes: &'a [Node]) -> Checked<Value<'a>> {
        let mut items = ArenaVec::with_capacity_in(nodes.len(), self.context.arena);
        for (index, node) in nodes.iter().enumerate() {
            items.push(self.eval(node).map_err(|problem| problem.in_item(index))?);
        }
        Ok(Value::List(items.into_bump_slice()))
    }

    fn object(&self, entries: &'a [(String, Node)]) -> Checked<Value<'a>> {
        let mut members = ArenaVec::with_capacity_in(entries.len(), self.context.arena);
        for (key, node) in entries {
            let value = self.eval(node).map_err(|problem| problem.in_field(key))?;
            members.push((key.as_str(), value));
        }
        Ok(Value::Object(members.into_bump_slice()))
    }

    /// It is an error if two keys give the same text, as a consumer would keep only one of them.
    fn keyed_object(&self, entries: &'a [Entry]) -> Checked<Value<'a>> {
        let arena = self.context.arena;
        let mut members = ArenaVec::with_capacity_in(entries.len(), arena);
        for entry in entries {
            let key = self.key(entry)?;
            let value = self.eval(&entry.value);
            members.push((key, value.map_err(|problem| problem.in_key(key))?));
        }
        let keys = arena.alloc_slice_fill_iter(members.iter().map(|(key, _)| *key));
        keys.sort_unstable();
        if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
            let key = Value::Text(pair[0]).excerpt();
            return Err(Problem::new(format!("two of the map's keys are {key}")));
        }
        Ok(Value::Object(members.into_bump_slice()))
    }

    pub(super) fn key(&self, entry: &'a Entry) -> Checked<&'a str> {
        let value = self.eval(&entry.key)?;
        match value.text(self.context.arena) {
            Some(key) if !value.is_missing() => Ok(key),
            _ => Err(Problem::expected("text for a key", value).read_from(entry.key.source())),
        }
    }

    fn splice(&self, parts: &'a [Node]) -> Checked<Value<'a>> {
        let mut text = ArenaString::with_capacity_in(32, self.context.arena);
        for part in parts {
            self.append(&mut text, self.eval(part)?, part)?;
        }
        Ok(Value::Text(text.into_bump_str()))
    }

    /// Appends the value that `node` gave. It is an error if the value is missing or has no text.
    pub(super) fn append(
        &self,
        text: &mut ArenaString<'a>,
        value: Value<'a>,
        node: &Node,
    ) -> Checked<()> {
        match value.text(self.context.arena) {
            Some(part) if !value.is_missing() => {
                // Text that outgrows its place in the arena is copied to a larger one.
                check_room(self.context.arena, 2 * part.len())?;
                text.push_str(part);
                Ok(())
            }
            _ => Err(not_text(value, node)),
        }
    }
}

#[cold]
fn not_text(value: Value<'_>, node: &Node) -> Problem {
    let mut wanted = "a value to put into the text".to_owned();
    if value.is_missing() {
        let name = node.source().unwrap_or("x");
        wanted += &format!(r#" (write {{{{default {name} ""}}}} if it may be missing)"#);
    }
    Problem::expected(wanted, value).read_from(node.source())
}

#[cold]
pub(super) fn absent_in_condition(path: &str) -> Problem {
    Problem::new(format!(
        "the record has no key {path:?}, which a condition reads; \
         write (default {path} null) if it may be absent"
    ))
}
