//! The tree that a template is compiled to.

use super::helpers::{Call, Gives};
use super::path::Path;
use super::pattern::Pattern;

/// It has a plain tag, which is quicker to match than one that is packed into its fields.
#[derive(Clone, Debug)]
#[repr(u8)]
pub(crate) enum Node {
    Null,
    Bool(bool),
    /// A number, with the digits that it was written with.
    Number(String),
    Text(String),
    Path(Path),
    Builtin(Builtin),
    Call(Box<Call>),
    /// Parts that are joined into text.
    Splice(Vec<Node>),
    If(Box<If>),
    /// Text that is joined or edited, and then read as a number. `numbers.rs` says why.
    Amount(Box<Node>),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
    /// A map in which some key is a template.
    KeyedMap(Vec<Entry>),
    /// A `$match`. It has a result for each case, and then one for any `$else`.
    Match(Box<Selector>, Vec<Node>),
    Each(Box<Each>),
    /// A value and the rules that it must keep.
    Ruled(Box<Node>, Box<Rules>),
}

/// The names that start with `@`, other than `@root`, which is a path.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Builtin {
    Now,
    MessageId,
    Uuid,
    Index,
    Rows,
}

/// An `#if` or an `#unless`. Both branches give text.
#[derive(Clone, Debug)]
pub(crate) struct If {
    pub condition: Node,
    pub if_true: Node,
    pub if_false: Node,
}

/// The part of a `$match` that picks one of its results.
#[derive(Clone, Debug)]
pub(crate) struct Selector {
    pub value: Node,
    /// The keys of `$cases`, which are constants.
    pub cases: Vec<Node>,
    pub has_else: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Each {
    pub list: Node,
    /// Its `$where`.
    pub filter: Option<Node>,
    pub item: Node,
    pub unique: bool,
    pub total: Option<Total>,
}

/// The one value that a `$each` makes of its results, in place of a list.
#[derive(Clone, Debug)]
pub(crate) enum Total {
    /// Text, with this between the results.
    Join(String),
    Sum,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: Node,
    pub value: Node,
}

#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub min: Option<Node>,
    pub max: Option<Node>,
    pub min_length: Option<usize>,
    pub max_length: Option<usize>,
    pub pattern: Option<WholePattern>,
    /// Whether the value goes into a string, where a cell that looks like a list is still text.
    pub is_text: bool,
    /// Whether an empty cell is known to be written as null or as a default, and not as `""`.
    pub empty_cell_is_missing: bool,
}

/// A `$pattern`.
#[derive(Clone, Debug)]
pub(crate) struct WholePattern {
    pub written: String,
    pub compiled: Pattern,
}

impl Node {
    /// Visits this node and every node inside it. `depth` is the number of `$each`es around a node.
    pub(super) fn walk<'a>(&'a self, depth: usize, visit: &mut impl FnMut(&'a Node, usize)) {
        visit(self, depth);
        match self {
            Node::Null
            | Node::Bool(_)
            | Node::Number(_)
            | Node::Text(_)
            | Node::Path(_)
            | Node::Builtin(_) => {}
            Node::Ruled(inner, _) | Node::Amount(inner) => inner.walk(depth, visit),
            Node::Call(call) => {
                for argument in &call.arguments {
                    argument.walk(depth, visit);
                }
            }
            Node::KeyedMap(entries) => {
                for entry in entries {
                    entry.key.walk(depth, visit);
                    entry.value.walk(depth, visit);
                }
            }
            Node::Splice(nodes) | Node::List(nodes) => {
                for node in nodes {
                    node.walk(depth, visit);
                }
            }
            Node::If(block) => {
                block.condition.walk(depth, visit);
                block.if_true.walk(depth, visit);
                block.if_false.walk(depth, visit);
            }
            Node::Map(entries) => {
                for (_, node) in entries {
                    node.walk(depth, visit);
                }
            }
            Node::Match(selector, results) => {
                for result in results {
                    result.walk(depth, visit);
                }
                selector.value.walk(depth, visit);
            }
            Node::Each(each) => {
                each.list.walk(depth, visit);
                if let Some(filter) = &each.filter {
                    filter.walk(depth + 1, visit);
                }
                each.item.walk(depth + 1, visit);
            }
        }
    }

    /// Whether it gives the same value for every record.
    pub fn is_constant(&self) -> bool {
        let mut is_constant = true;
        self.walk(0, &mut |node, _| {
            if let Node::Path(_) | Node::Builtin(_) = node {
                is_constant = false;
            }
        });
        is_constant
    }

    /// Whether it is a YAML list, or a `$each` with no `$join` or `$sum`.
    pub(super) fn builds_list(&self) -> bool {
        match self {
            Node::List(_) => true,
            Node::Each(each) => each.total.is_none(),
            _ => false,
        }
    }

    /// What kind of value it gives when that is not null.
    pub(super) fn gives(&self) -> Gives {
        match self {
            Node::Call(call) => call.gives(),
            Node::Splice(_) => Gives::JoinedText,
            Node::List(_) => Gives::List,
            Node::Each(each) => match each.total {
                None => Gives::List,
                Some(Total::Join(_)) => Gives::JoinedText,
                Some(Total::Sum) => Gives::Number,
            },
            Node::Ruled(inner, _) | Node::Amount(inner) => inner.gives(),
            _ => Gives::Anything,
        }
    }

    /// The path in the record that its value comes from, if it has one such path. Errors name it.
    pub fn source(&self) -> Option<&str> {
        match self {
            Node::Path(path) if !path.keys.is_empty() => Some(&path.text),
            Node::Ruled(inner, _) | Node::Amount(inner) => inner.source(),
            Node::Call(call) => call.source(),
            _ => None,
        }
    }
}
