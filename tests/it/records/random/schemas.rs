//! Random schemas. A [`Shape`] is drawn first, and its types are then given names.

use std::collections::BTreeMap;
use std::rc::Rc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

const PRIMITIVES: &[&str] = &[
    "null", "boolean", "int", "long", "float", "double", "string", "bytes",
];
const LOGICAL_TYPES: &[(&str, &str)] = &[
    ("int", "date"),
    ("int", "time-millis"),
    ("long", "time-micros"),
    ("long", "timestamp-millis"),
    ("long", "timestamp-nanos"),
    ("long", "local-timestamp-micros"),
    ("string", "uuid"),
];
/// One field is named like a union's tag.
const FIELD_NAMES: [&str; 4] = ["a", "string", "c", "d"];
/// Within each of these, one type can be promoted to another.
const PROMOTION_FAMILIES: [&[&str]; 2] =
    [&["int", "long", "float", "double"], &["string", "bytes"]];

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    RoundTrip,
    /// The schema uses no name twice, and no union has two branches that one type is promoted to.
    /// Of such branches fastavro takes the first, where we and Java take the closest.
    Evolution,
}

#[derive(Clone, Debug)]
pub struct Schema {
    pub json: Value,
    pub named_types: Rc<BTreeMap<String, Value>>,
}

pub fn record_schema(purpose: Purpose) -> impl Strategy<Value = Schema> {
    record(3).prop_map(move |shape| {
        let mut namer = Namer {
            purpose,
            named_types: BTreeMap::new(),
        };
        let json = namer.schema(&shape);
        Schema {
            json,
            named_types: Rc::new(namer.named_types),
        }
    })
}

/// The name that tags a union's branch.
pub fn tag(schema: &Value) -> &str {
    let name = schema["name"].as_str().or(schema["type"].as_str());
    name.or(schema.as_str()).unwrap()
}

/// A type whose records, enums and fixeds have no names yet.
#[derive(Clone, Debug)]
enum Shape {
    Unnamed(Value),
    Enum,
    Fixed {
        size: u8,
    },
    Array(Box<Shape>),
    Map(Box<Shape>),
    Record(Vec<(&'static str, Shape)>),
    Union {
        branches: Vec<Shape>,
        /// Picks a named type to add along with null. It may be a record around the union.
        reused: Option<Index>,
    },
}

fn record(depth: u8) -> BoxedStrategy<Shape> {
    let fields = (
        0..2usize,
        2..=4usize,
        vec(any_type(depth), FIELD_NAMES.len()),
    );
    let build = |(start, end, types): (usize, usize, Vec<Shape>)| {
        let names = FIELD_NAMES[start..end].iter().copied();
        Shape::Record(names.zip(types).collect())
    };
    fields.prop_map(build).boxed()
}

fn any_type(depth: u8) -> BoxedStrategy<Shape> {
    let branch = non_union(depth);
    let union = (vec(branch.clone(), 1..5), any::<Option<Index>>())
        .prop_map(|(branches, reused)| Shape::Union { branches, reused });
    prop_oneof![3 => branch, 2 => union].boxed()
}

fn non_union(depth: u8) -> BoxedStrategy<Shape> {
    if depth == 0 {
        return scalar().boxed();
    }
    let inner = any_type(depth - 1).prop_map(Box::new);
    prop_oneof![
        8 => scalar(),
        1 => inner.clone().prop_map(Shape::Array),
        1 => inner.prop_map(Shape::Map),
        3 => record(depth - 1),
    ]
    .boxed()
}

fn scalar() -> impl Strategy<Value = Shape> {
    let logical = |(ty, name)| Shape::Unnamed(json!({"type": ty, "logicalType": name}));
    let decimal = |scale| {
        let ty =
            json!({"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": scale});
        Shape::Unnamed(ty)
    };
    prop_oneof![
        4 => select(PRIMITIVES).prop_map(|name| Shape::Unnamed(json!(name))),
        1 => select(LOGICAL_TYPES).prop_map(logical),
        1 => (0..5u8).prop_map(decimal),
        1 => Just(Shape::Enum),
        1 => (1..4u8).prop_map(|size| Shape::Fixed { size }),
    ]
}

/// Turns shapes into JSON, and names their types `T0`, `T1` and so on.
struct Namer {
    purpose: Purpose,
    /// A record whose fields are still being named is null.
    named_types: BTreeMap<String, Value>,
}

impl Namer {
    fn schema(&mut self, shape: &Shape) -> Value {
        match shape {
            Shape::Unnamed(json) => json.clone(),
            Shape::Enum => self.define(|_| json!({"type": "enum", "symbols": ["a", "A", "true"]})),
            Shape::Fixed { size } => self.define(|_| json!({"type": "fixed", "size": size})),
            Shape::Array(items) => json!({"type": "array", "items": self.schema(items)}),
            Shape::Map(values) => json!({"type": "map", "values": self.schema(values)}),
            Shape::Record(fields) => self.define(|namer| namer.record(fields)),
            Shape::Union { branches, reused } => self.union(branches, *reused),
        }
    }

    fn define(&mut self, build: impl FnOnce(&mut Namer) -> Value) -> Value {
        let name = format!("T{}", self.named_types.len());
        self.named_types.insert(name.clone(), Value::Null);
        let mut schema = build(self);
        schema["name"] = json!(name);
        self.named_types.insert(name, schema.clone());
        schema
    }

    fn record(&mut self, shapes: &[(&str, Shape)]) -> Value {
        let mut fields = Vec::new();
        for (name, shape) in shapes {
            fields.push(json!({"name": name, "type": self.schema(shape)}));
        }
        json!({"type": "record", "fields": fields})
    }

    /// A branch that the union cannot have is left out, along with the types that it defined.
    fn union(&mut self, shapes: &[Shape], reused: Option<Index>) -> Value {
        let mut branches = Vec::new();
        for shape in shapes {
            let named_before = self.named_types.clone();
            let branch = self.schema(shape);
            if self.can_add(&branch, &branches) {
                branches.push(branch);
            } else {
                self.named_types = named_before;
            }
        }
        if let Some(reused) = reused
            && self.purpose == Purpose::RoundTrip
        {
            let name = format!("T{}", reused.index(self.named_types.len()));
            for branch in [json!("null"), json!(name)] {
                if self.can_add(&branch, &branches) {
                    branches.push(branch);
                }
            }
        }
        Value::Array(branches)
    }

    fn can_add(&self, branch: &Value, branches: &[Value]) -> bool {
        let mut rivals = &[tag(branch)][..];
        if self.purpose == Purpose::Evolution
            && let Some(family) = PROMOTION_FAMILIES
                .iter()
                .find(|family| family.contains(&tag(branch)))
        {
            rivals = family;
        }
        !branches.iter().any(|other| rivals.contains(&tag(other)))
    }
}
