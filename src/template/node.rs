//! The compiled form of a template.

use super::helpers::Helper;
use super::path::Path;
use super::time::TimeReading;

#[derive(Clone, Debug)]
pub(crate) enum Node {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    Path(Path),
    Builtin(Builtin),
    Call(Helper, Vec<Node>),
    Time(Box<Node>, Box<TimeReading>),
    /// Parts joined into text.
    Splice(Vec<Node>),
    /// A condition, and the text for when it holds and for when it does not.
    If(Box<[Node; 3]>),
    /// Text that is put together or changed, and then read as a number.
    Amount(Box<Node>),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
    Match(Box<Selector>, Vec<Node>),
    Each(Box<Each>),
    Ruled(Box<Node>, Box<Rules>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Builtin {
    Now,
    MessageId,
    Uuid,
    Index,
}

/// Picks one of a `$match`'s results. The result after the last case is its `$else`.
#[derive(Clone, Debug)]
pub(crate) struct Selector {
    pub value: Node,
    pub cases: Vec<Node>,
    pub has_else: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Each {
    pub list: Node,
    pub filter: Option<Node>,
    pub item: Node,
    pub unique: bool,
    pub join: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub min: Option<Node>,
    pub max: Option<Node>,
    pub max_length: Option<usize>,
    /// The value goes into a string, so a cell that looks like a list is still counted as text.
    pub is_text: bool,
}

impl Node {
    /// Visits itself and every node inside, with the number of `$each`es around that node.
    pub fn walk<'a>(&'a self, depth: usize, visit: &mut impl FnMut(&'a Node, usize)) {
        visit(self, depth);
        let mut all = |nodes: &mut dyn Iterator<Item = &'a Node>, depth| {
            nodes.for_each(|node| node.walk(depth, visit))
        };
        match self {
            Node::Null
            | Node::Bool(_)
            | Node::Number(_)
            | Node::Text(_)
            | Node::Path(_)
            | Node::Builtin(_) => {}
            Node::Call(_, nodes) | Node::Splice(nodes) | Node::List(nodes) => {
                all(&mut nodes.iter(), depth)
            }
            Node::If(nodes) => all(&mut nodes.iter(), depth),
            Node::Time(node, _) | Node::Ruled(node, _) | Node::Amount(node) => {
                node.walk(depth, visit)
            }
            Node::Map(entries) => all(&mut entries.iter().map(|(_, node)| node), depth),
            Node::Match(selector, results) => {
                all(&mut results.iter().chain([&selector.value]), depth)
            }
            Node::Each(each) => {
                all(&mut [&each.list].into_iter(), depth);
                all(&mut each.filter.iter().chain([&each.item]), depth + 1);
            }
        }
    }

    /// Whether it gives the same value for every record.
    pub fn is_constant(&self) -> bool {
        let mut constant = true;
        self.walk(0, &mut |node, _| {
            constant &= !matches!(node, Node::Path(_) | Node::Builtin(_))
        });
        constant
    }

    /// The key of the record that its value comes from, if it is just one.
    pub fn source(&self) -> Option<&str> {
        match self {
            Node::Path(path) if !path.keys.is_empty() => Some(&path.text),
            Node::Time(node, _) | Node::Ruled(node, _) | Node::Amount(node) => node.source(),
            Node::Call(_, arguments) => arguments.first()?.source(),
            _ => None,
        }
    }
}
