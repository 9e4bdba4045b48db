//! Evaluates a `$each`, with its `$where`, `$item`, `$unique`, `$join` and `$sum`.

use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use foldhash::HashSet;

use super::decimal::Decimal;
use super::node::{Each, Total};
use super::scope::{ParsedCells, Scope};
use crate::value::{Checked, Problem, Value, check_room};

impl<'a> Scope<'a, '_> {
    pub(super) fn each(&self, each: &'a Each) -> Checked<Value<'a>> {
        let list = match self.list_of(each)? {
            Value::List(list) => list,
            missing => return Ok(missing),
        };
        match &each.total {
            None => Ok(Value::List(self.results(each, list)?)),
            Some(Total::Join(separator)) => self.join(each, list, separator),
            Some(Total::Sum) => self.sum(each, list),
        }
    }

    fn results(&self, each: &'a Each, list: &'a [Value<'a>]) -> Checked<&'a [Value<'a>]> {
        let mut results = ArenaVec::with_capacity_in(list.len(), self.context.arena);
        self.visit_results(each, list, |result| {
            results.push(result);
            Ok(())
        })?;
        Ok(results.into_bump_slice())
    }

    fn join(&self, each: &'a Each, list: &'a [Value<'a>], separator: &str) -> Checked<Value<'a>> {
        let mut text = ArenaString::new_in(self.context.arena);
        for (index, result) in self.results(each, list)?.iter().enumerate() {
            if index > 0 {
                text.push_str(separator);
            }
            self.append(&mut text, *result, &each.item)?;
        }
        Ok(Value::Text(text.into_bump_str()))
    }

    /// A missing result is an error, since a total without it would look complete.
    fn sum(&self, each: &'a Each, list: &'a [Value<'a>]) -> Checked<Value<'a>> {
        let mut sum = Decimal::ZERO;
        self.visit_results(each, list, |result| {
            let with_source = |problem: Problem| problem.read_from(each.item.source());
            let Some(number) = result.number(self.context).map_err(with_source)? else {
                return Err(with_source(Problem::expected("a number to add up", result)));
            };
            sum = std::mem::replace(&mut sum, Decimal::ZERO).plus(number.into())?;
            Ok(())
        })?;
        sum.into_value(self.context.arena)
    }

    /// Calls `visit` with each result that passes `$where` and `$unique`.
    fn visit_results(
        &self,
        each: &'a Each,
        list: &'a [Value<'a>],
        mut visit: impl FnMut(Value<'a>) -> Checked<()>,
    ) -> Checked<()> {
        let mut seen = each.unique.then(HashSet::default);
        self.visit_items(each, list, |item_scope| {
            let result = item_scope.eval(&each.item)?;
            if let Some(seen) = &mut seen
                && !seen.insert(self.identity(result)?)
            {
                return Ok(());
            }
            visit(result)
        })
    }

    /// The value that a `$each` goes through, which is a list or is missing.
    #[inline]
    pub(super) fn list_of(&self, each: &'a Each) -> Checked<Value<'a>> {
        match self.unpacked(self.eval(&each.list)?.for_list()) {
            list @ Value::List(_) => Ok(list),
            missing if missing.is_missing() => Ok(missing),
            other => Err(Problem::expected("a list", other).read_from(each.list.source())),
        }
    }

    /// Calls `visit` with the scope of each item that passes `$where`.
    pub(super) fn visit_items(
        &self,
        each: &'a Each,
        list: &'a [Value<'a>],
        mut visit: impl FnMut(&Scope<'a, '_>) -> Checked<()>,
    ) -> Checked<()> {
        self.visit_all_items(list, |item_scope| {
            let in_item = |problem: Problem| problem.in_item(item_scope.index);
            if item_scope.passes_filter(each).map_err(in_item)? {
                visit(item_scope).map_err(in_item)?;
            }
            Ok(())
        })
    }

    /// Calls `visit` with the scope of each item, until it fails.
    pub(super) fn visit_all_items(
        &self,
        list: &'a [Value<'a>],
        mut visit: impl FnMut(&Scope<'a, '_>) -> Checked<()>,
    ) -> Checked<()> {
        let parsed_cells = ParsedCells::default();
        for (index, item) in list.iter().enumerate() {
            check_room(self.context.arena, 0)?;
            visit(&self.for_item(*item, index, &parsed_cells))?;
        }
        Ok(())
    }

    /// Whether this scope's item passes `$where`.
    #[inline]
    pub(super) fn passes_filter(&self, each: &'a Each) -> Checked<bool> {
        match &each.filter {
            Some(filter) => self.holds(filter),
            None => Ok(true),
        }
    }

    /// Text that two results share if `$unique` takes them for the same.
    fn identity(&self, result: Value<'a>) -> Checked<&'a str> {
        let arena = self.context.arena;
        if let Some(text) = result.text(arena) {
            return Ok(text);
        }
        // A list may hold one large value many times over, so its JSON is bounded as it is written.
        let Some(json) = result.bounded_json() else {
            return Err(Problem::new("an item is too large for $unique"));
        };
        // The first character keeps a list apart from text that happens to be its JSON.
        Ok(arena.alloc_str(&format!("\0{json}")))
    }
}
