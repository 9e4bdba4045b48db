//! Gives a template's value for one record.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::LazyLock;

use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use foldhash::{HashMap, HashSet};

use super::compare::{equal, is_true, order};
use super::key_index::{Keys, WideObjects};
use super::node::{Builtin, Each, Node, Rules, Selector};
use super::record_keys::Reads;
use crate::support::message_id::MessageId;
use crate::support::names;
use crate::value::{Checked, Context, Member, Moment, Problem, Value, check_room};

/// What the built-ins give for one message, and what is kept while it is built.
pub(crate) struct Stamp {
    pub id: MessageId,
    /// Microseconds since 1970.
    pub now: i64,
    uuids: Cell<u64>,
    wide: WideObjects,
}

impl Stamp {
    pub fn new(id: MessageId, now: i64) -> Stamp {
        Stamp {
            id,
            now,
            uuids: Cell::new(0),
            wide: WideObjects::default(),
        }
    }
}

impl Node {
    /// The value of one that [is constant](Node::is_constant).
    pub fn constant<'a>(&'a self, context: Context<'a>) -> Checked<Value<'a>> {
        static NOTHING: LazyLock<Reads> = LazyLock::new(Reads::default);
        Scope::new(
            Value::Null,
            context,
            &NOTHING,
            &Stamp::new(MessageId::NIL, 0),
        )
        .eval(self)
    }
}

/// The record, or the item of a `$each`, that paths start from.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a, 's> {
    pub context: Context<'a>,
    pub reads: &'a Reads,
    stamp: &'s Stamp,
    this: Value<'a>,
    /// The scope around a `$each`, and the item's position in its list.
    parent: Option<(&'s Scope<'a, 's>, usize)>,
    /// Inside a `$each`, whose items may all read the same cell.
    cells: Option<&'s JsonCells<'a>>,
}

/// The cells that have been read as JSON, by their address and length.
type JsonCells<'a> = RefCell<HashMap<(usize, usize), Value<'a>>>;

impl<'a, 's> Scope<'a, 's> {
    pub fn new(
        record: Value<'a>,
        context: Context<'a>,
        reads: &'a Reads,
        stamp: &'s Stamp,
    ) -> Self {
        Scope {
            context,
            reads,
            stamp,
            this: record,
            parent: None,
            cells: None,
        }
    }

    #[inline]
    fn up(&self, levels: usize) -> &Self {
        (0..levels).fold(self, |scope, _| {
            scope.parent.map_or(scope, |(parent, _)| parent)
        })
    }

    #[inline]
    pub(super) fn outer(&self, levels: usize) -> Value<'a> {
        self.up(levels).this
    }

    pub(super) fn is_record(&self, levels: usize) -> bool {
        self.up(levels).parent.is_none()
    }

    pub(super) fn wide_keys(&self, members: &[Member<'_>]) -> Option<Rc<Keys>> {
        self.stamp.wide.keys(members, self.reads)
    }

    /// See [`Value::unpacked`].
    #[inline]
    pub(super) fn unpacked(&self, value: Value<'a>) -> Value<'a> {
        match (value, self.cells) {
            (Value::Cell(text), Some(cells)) if text.starts_with(['[', '{']) => {
                let place = (text.as_ptr().addr(), text.len());
                *cells
                    .borrow_mut()
                    .entry(place)
                    .or_insert_with(|| value.unpacked(self.context.arena))
            }
            _ => value.unpacked(self.context.arena),
        }
    }

    /// Whether a condition holds.
    pub fn holds(&self, condition: &'a Node) -> Checked<bool> {
        is_true(self.present(condition)?)
    }

    /// A value that a decision rests on, which may therefore not be absent.
    pub(super) fn present(&self, node: &'a Node) -> Checked<Value<'a>> {
        match self.eval(node)? {
            Value::Absent(path) => Err(Problem::new(format!(
                "the record has no key {path:?}, which a condition reads; write (default {path} null) if it may be absent"
            ))),
            value => Ok(value),
        }
    }

    #[inline(always)]
    pub fn eval(&self, node: &'a Node) -> Checked<Value<'a>> {
        match node {
            Node::Path(path) => path.read(self),
            Node::Text(text) => Ok(Value::Text(text)),
            _ => self.compute(node),
        }
    }

    fn compute(&self, node: &'a Node) -> Checked<Value<'a>> {
        let arena = self.context.arena;
        Ok(match node {
            Node::Null => Value::Null,
            Node::Bool(value) => Value::bool(*value),
            Node::Number(digits) => Value::Number(digits),
            Node::Text(text) => Value::Text(text),
            Node::Path(path) => path.read(self)?,
            Node::Builtin(builtin) => self.builtin(*builtin),
            Node::Call(helper, arguments) => helper.call(arguments, self)?,
            Node::Time(value, reading) => reading.read(self.eval(value)?, self.context)?,
            Node::Splice(parts) => {
                let mut text = ArenaString::with_capacity_in(32, arena);
                for part in parts {
                    self.splice(&mut text, self.eval(part)?, part)?;
                }
                Value::Text(text.into_bump_str())
            }
            Node::If(parts) => self.eval(&parts[if self.holds(&parts[0])? { 1 } else { 2 }])?,
            Node::Amount(node) => self.amount(node)?,
            Node::List(items) => {
                let item =
                    |(index, item)| self.eval(item).map_err(|problem| problem.in_item(index));
                Value::List(arena.alloc_slice_try_fill_iter(items.iter().enumerate().map(item))?)
            }
            Node::Map(entries) => {
                let member = |(key, node): &'a (String, Node)| match self.eval(node) {
                    Ok(value) => Ok((key.as_str(), value)),
                    Err(problem) => Err(problem.in_field(key)),
                };
                Value::Object(arena.alloc_slice_try_fill_iter(entries.iter().map(member))?)
            }
            Node::Match(selector, results) => self.eval(&results[self.select(selector)?])?,
            Node::Each(each) => self.each(each)?,
            Node::Ruled(node, rules) => self.ruled(self.eval(node)?, rules)?,
        })
    }

    fn builtin(&self, builtin: Builtin) -> Value<'a> {
        let arena = self.context.arena;
        let id = match builtin {
            Builtin::Now => return Value::Time(arena.alloc(Moment::utc(self.stamp.now, 1000))),
            Builtin::Index => return self.count(self.parent.map_or(0, |(_, index)| index)),
            Builtin::MessageId => self.stamp.id,
            // Drawn from the message's id, so that a record that is read again gets the same ones.
            Builtin::Uuid => self
                .stamp
                .id
                .nth(self.stamp.uuids.replace(self.stamp.uuids.get() + 1)),
        };
        Value::Text(id.write(arena.alloc([0; 36])))
    }

    pub(super) fn count(&self, count: usize) -> Value<'a> {
        Value::Number(
            self.context
                .arena
                .alloc_str(itoa::Buffer::new().format(count)),
        )
    }

    fn splice(&self, text: &mut ArenaString<'a>, value: Value<'a>, node: &Node) -> Checked<()> {
        let Some(part) = value
            .text(self.context.arena)
            .filter(|_| !value.is_missing())
        else {
            let name = node.source().unwrap_or("x");
            let hint = if value.is_missing() {
                format!(r#" (write {{{{default {name} ""}}}} if it may be missing)"#)
            } else {
                String::new()
            };
            return Err(Problem::expected(
                format_args!("a value to put into the text{hint}"),
                value,
            )
            .read_from(node.source()));
        };
        check_room(self.context.arena, 2 * part.len())?;
        text.push_str(part);
        Ok(())
    }

    /// The position of the result that a `$match` picks.
    pub(super) fn select(&self, selector: &'a Selector) -> Checked<usize> {
        let value = match self.present(&selector.value)? {
            Value::Quoted(quoted) => Value::Text(quoted.text),
            value => value
                .undamaged()
                .map_err(|problem| problem.read_from(selector.value.source()))?,
        };
        // An empty cell equals both null and "", and is null first.
        if let Value::Cell("") = value
            && let Some(null) = selector
                .cases
                .iter()
                .position(|case| matches!(case, Node::Null))
        {
            return Ok(null);
        }
        for (position, case) in selector.cases.iter().enumerate() {
            if equal(value, self.eval(case)?, self.context)? {
                // The cell 1.1 equals both "1.10" and "1.1", and is the one that it spells.
                let Value::Cell(cell) = value else {
                    return Ok(position);
                };
                let is_spelled = |case: &Node| matches!(case, Node::Text(text) | Node::Number(text) if text == cell);
                return Ok(position
                    + selector.cases[position..]
                        .iter()
                        .position(is_spelled)
                        .unwrap_or(0));
            }
        }
        let is_near = |(_, case): &(usize, &Node)| match (case, value) {
            (Node::Text(case), Value::Text(text) | Value::Cell(text)) => {
                case.eq_ignore_ascii_case(text.trim())
            }
            _ => false,
        };
        let mut near = selector.cases.iter().enumerate().filter(is_near);
        let problem = match (near.next(), selector.has_else) {
            (None, true) => return Ok(selector.cases.len()),
            (Some((position, _)), false) if near.next().is_none() => return Ok(position),
            // It may be meant for the case or for `$else`, and either guess could be wrong.
            (Some((_, case)), true) => Problem::new(format!(
                "{} differs from the case {} only in letter case or spaces; mend it or give it a case of its own",
                value.excerpt(),
                self.eval(case)?.excerpt()
            )),
            _ => {
                let cases = selector
                    .cases
                    .iter()
                    .filter_map(|case| self.eval(case).ok())
                    .map(Value::excerpt);
                Problem::expected(
                    format_args!("one of the cases {}", names::list(cases)),
                    value,
                )
            }
        };
        Err(problem.read_from(selector.value.source()))
    }

    fn each(&self, each: &'a Each) -> Checked<Value<'a>> {
        let arena = self.context.arena;
        let list = match self.list_of(each)? {
            Value::List(list) => list,
            missing if missing.is_missing() => return Ok(missing),
            other => return Err(Problem::expected("a list", other).read_from(each.list.source())),
        };
        let mut items = ArenaVec::with_capacity_in(list.len(), arena);
        let mut seen: Option<HashSet<&str>> = None;
        self.visit_items(each, list, |inner| {
            let item = inner.eval(&each.item)?;
            if !each.unique || seen.get_or_insert_default().insert(self.identity(item)?) {
                items.push(item);
            }
            Ok(())
        })?;
        let Some(separator) = &each.join else {
            return Ok(Value::List(items.into_bump_slice()));
        };
        let mut text = ArenaString::new_in(arena);
        for (index, item) in items.into_iter().enumerate() {
            text.push_str(if index > 0 { separator } else { "" });
            self.splice(&mut text, item, &each.item)?;
        }
        Ok(Value::Text(text.into_bump_str()))
    }

    /// The value that a `$each` goes through.
    pub(super) fn list_of(&self, each: &'a Each) -> Checked<Value<'a>> {
        Ok(self.unpacked(self.eval(&each.list)?.for_list()))
    }

    /// Calls `visit` with the scope of each item that passes the filter.
    pub(super) fn visit_items(
        &self,
        each: &'a Each,
        list: &'a [Value<'a>],
        mut visit: impl FnMut(&Scope<'a, '_>) -> Checked<()>,
    ) -> Checked<()> {
        let own = self.cells.is_none().then(JsonCells::default);
        for (index, this) in list.iter().enumerate() {
            let inner = Scope {
                this: *this,
                parent: Some((self, index)),
                cells: self.cells.or(own.as_ref()),
                ..*self
            };
            let located = |problem: Problem| problem.in_item(index);
            check_room(self.context.arena, 0)?;
            if each
                .filter
                .as_ref()
                .map_or(Ok(true), |filter| inner.holds(filter))
                .map_err(located)?
            {
                visit(&inner).map_err(located)?;
            }
        }
        Ok(())
    }

    /// Text that two items share if `$unique` takes them for the same.
    fn identity(&self, item: Value<'a>) -> Checked<&'a str> {
        let arena = self.context.arena;
        if let Some(text) = item.text(arena) {
            return Ok(text);
        }
        // A list may hold the same large value many times over, so its JSON is bounded as it is written.
        let json = item
            .bounded_json()
            .ok_or_else(|| Problem::new("an item is too large for $unique"))?;
        Ok(arena.alloc_str(&format!("\0{json}")))
    }

    /// Rules say nothing about a missing value; that is the schema's to allow or refuse.
    fn ruled(&self, value: Value<'a>, rules: &'a Rules) -> Checked<Value<'a>> {
        if value.is_missing() {
            return Ok(value);
        }
        for (bound, beyond, words) in [
            (&rules.min, Ordering::Less, "at least"),
            (&rules.max, Ordering::Greater, "at most"),
        ] {
            let Some(bound) = bound else { continue };
            let bound = self.eval(bound)?;
            let amount = value.unquoted();
            if !amount.is_missing()
                && order(amount, bound, self.context)?.is_none_or(|found| found == beyond)
            {
                let kind = if matches!(bound, Value::Number(_)) {
                    "a number"
                } else {
                    "a time"
                };
                return Err(Problem::expected(
                    format_args!("{kind} of {words} {}", bound.excerpt()),
                    value,
                ));
            }
        }
        let counted = if let (Value::Cell(text), true) = (value, rules.is_text) {
            Value::Text(text)
        } else {
            value
        };
        match rules.max_length {
            Some(most) if self.length(counted) > most => Err(Problem::expected(
                format_args!("a length of at most {most}"),
                value,
            )),
            _ => Ok(value),
        }
    }

    /// The items of a list, the keys of an object or the characters of anything else.
    pub(super) fn length(&self, value: Value<'a>) -> usize {
        match self.unpacked(value) {
            Value::List(items) => items.len(),
            Value::Object(members) => members.len(),
            other => other
                .text(self.context.arena)
                .map_or(0, |text| text.chars().count()),
        }
    }
}
