//! What the templates of a builder see when it has `each` or `group_by`.
//!
//! Under `each` they are compiled and evaluated as if they stood inside one `$each`. Under
//! `group_by` the record is the group's first row, and `@rows` is the list of all its rows.

use std::ops::ControlFlow;

use super::node::{Builtin, Node};
use super::numbers::read_as_text;
use super::path::Path;
use super::scope::{ParsedCells, Scope};
use super::structure::Compiler;
use crate::config::{Helpers, Section};
use crate::error::Result;
use crate::support::names::alike;
use crate::value::{Checked, Problem, Value};

/// What a template may read besides a record's own keys.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sight {
    /// Bare names read an item, and `../` reads its record.
    pub has_item: bool,
    pub has_rows: bool,
}

impl Sight {
    /// Compiles a template that gives a value.
    pub fn compile(self, section: &Section<'_>, helpers: &Helpers) -> Result<Node> {
        self.checked(self.compiler(helpers).compile(section)?, section)
    }

    /// Compiles a template whose value is used as text, such as a routing key.
    pub fn compile_text(self, section: &Section<'_>, helpers: &Helpers) -> Result<Node> {
        let mut template = self.compile(section, helpers)?;
        read_as_text(&mut template);
        Ok(template)
    }

    /// Compiles a template that is asked only whether it holds.
    pub fn condition(self, section: &Section<'_>, helpers: &Helpers) -> Result<Node> {
        self.checked(self.compiler(helpers).condition(section)?, section)
    }

    /// Whether the template reads something that is one message's own. Under `each` the record is
    /// not, since all its items share it.
    pub fn tells_messages_apart(self, template: &Node) -> bool {
        let mut reads_own = false;
        template.walk(self.depth(), &mut |node, depth| match node {
            Node::Path(path) => reads_own |= path.levels_up + self.depth() <= depth,
            Node::Builtin(Builtin::Now) => {}
            Node::Builtin(_) => reads_own = true,
            _ => {}
        });
        reads_own
    }

    fn compiler(self, helpers: &Helpers) -> Compiler<'_> {
        Compiler {
            depth: self.depth(),
            helpers,
        }
    }

    /// The number of `$each`es that the template stands in.
    pub(super) fn depth(self) -> usize {
        usize::from(self.has_item)
    }

    fn checked(self, template: Node, section: &Section<'_>) -> Result<Node> {
        let mut reads_rows = false;
        template.walk(0, &mut |node, _| {
            reads_rows |= matches!(node, Node::Builtin(Builtin::Rows));
        });
        if reads_rows && !self.has_rows {
            return Err(section.error("@rows is the rows of a group, and needs `group_by`"));
        }
        Ok(template)
    }
}

impl Node {
    /// The keys that lead from the record to this node's value, if it is a plain path.
    pub fn record_path(&self) -> Option<Vec<String>> {
        match self {
            Node::Path(path) => Some(path.keys.iter().map(|key| key.name.clone()).collect()),
            _ => None,
        }
    }

    /// Whether this template for an item reads the record's list at `keys`, something inside that
    /// list, or something that holds it.
    pub fn reads_other_items(&self, keys: &[String]) -> bool {
        let overlaps = |path: &Path| {
            let mut pairs = path.keys.iter().zip(keys);
            pairs.all(|(own, other)| alike(&own.name, other))
        };
        let mut reads_them = false;
        self.walk(1, &mut |node, depth| {
            if let Node::Path(path) = node {
                reads_them |= path.levels_up == depth && overlaps(path);
            }
        });
        reads_them
    }
}

impl<'a> Scope<'a, '_> {
    /// The same scope, in which `@rows` gives these.
    pub fn with_rows(mut self, rows: &'a [Value<'a>]) -> Self {
        self.rows = rows;
        self
    }

    /// The items of a builder's `each`. Null has none.
    pub fn items(&self, list: &'a Node) -> Checked<&'a [Value<'a>]> {
        match self.unpacked(self.eval(list)?.for_list()) {
            Value::List(items) => Ok(items),
            Value::Null | Value::Cell("") => Ok(&[]),
            other => Err(Problem::expected("a list", other)),
        }
    }

    /// Calls `visit` with the index and the scope of each item, until it breaks.
    pub fn for_each_item<B>(
        &self,
        items: impl Iterator<Item = (usize, Value<'a>)>,
        mut visit: impl FnMut(usize, &Scope<'a, '_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let parsed_cells = ParsedCells::default();
        for (index, item) in items {
            visit(index, &self.for_item(item, index, &parsed_cells))?;
        }
        ControlFlow::Continue(())
    }
}
