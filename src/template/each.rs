//! Evaluates a `$each`, with its `$where`, `$item`, `$unique` and `$join`.

use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use foldhash::HashSet;

use super::node::Each;
use super::scope::{ParsedCells, Scope};
use crate::value::{Checked, Problem, Value, check_room};

impl<'a> Scope<'a, '_> {
    pub(super) fn each(&self, each: &'a Each) -> Checked<Value<'a>> {
        let arena = self.context.arena;
        let list = match self.list_of(each)? {
            Value::List(list) => list,
            missing if missing.is_missing() => return Ok(missing),
            other => return Err(Problem::expected("a list", other).read_from(each.list.source())),
        };

        let mut results = ArenaVec::with_capacity_in(list.len(), arena);
        let mut seen = HashSet::default();
        self.visit_items(each, list, |item_scope| {
            let result = item_scope.eval(&each.item)?;
            let is_repeat = each.unique && !seen.insert(self.identity(result)?);
            if !is_repeat {
                results.push(result);
            }
            Ok(())
        })?;

        let Some(separator) = &each.join else {
            return Ok(Value::List(results.into_bump_slice()));
        };
        let mut text = ArenaString::new_in(arena);
        for (index, result) in results.into_iter().enumerate() {
            if index > 0 {
                text.push_str(separator);
            }
            self.append(&mut text, result, &each.item)?;
        }
        Ok(Value::Text(text.into_bump_str()))
    }

    /// The value that a `$each` goes through.
    pub(super) fn list_of(&self, each: &'a Each) -> Checked<Value<'a>> {
        Ok(self.unpacked(self.eval(&each.list)?.for_list()))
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
