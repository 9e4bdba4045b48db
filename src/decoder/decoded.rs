//! A decoded body, and how an Avro datum becomes its JSON.

use bumpalo::Bump;

use crate::avro::{Resolution, decode};
use crate::error::{Result, error};
use crate::model::message::Route;
use crate::registry::{Activity, Registered};
use crate::value::{Context, Conventions, InputSettings, json};

/// A decoded body.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Decoded {
    /// The subject of the schema that wrote it, if that is known.
    pub subject: Option<String>,
    /// The version of the schema that wrote it, if that is known.
    pub version: Option<u32>,
    /// The value as JSON, in the forms that templates take.
    pub json: String,
}

/// Decodes a datum that `writer` wrote. With a `reader`, the value gets that schema's shape.
pub(crate) fn to_json(
    writer: &Registered,
    reader: Option<&Registered>,
    datum: &[u8],
) -> Result<String> {
    match reader {
        Some(reader) if reader.id() != writer.id() => {
            writer.check_rules(Activity::Migrating)?;
            reader.check_rules(Activity::Migrating)?;
        }
        _ => writer.check_rules(Activity::Reading)?,
    }
    let arena = Bump::with_capacity(1500);
    let conventions = Conventions::alone(&InputSettings::default())?;
    let context = Context {
        arena: &arena,
        conventions: &conventions,
    };
    let value = decode(&writer.schema, datum, context)
        .map_err(|problem| error!(Decode, "the body does not fit its schema: {problem}"))?;
    let Some(reader) = reader else {
        return Ok(value.to_json());
    };
    let unfit = |problem| {
        let version = reader.version();
        error!(Decode, "it cannot be read as version {version}: {problem}")
    };
    let resolution = Resolution {
        writer: &writer.schema,
        reader: &reader.schema,
    };
    let resolved = resolution.rewrite(datum).map_err(unfit)?;
    let value = decode(&reader.schema, &resolved, context).map_err(unfit)?;
    Ok(value.to_json())
}

/// A JSON body, such as a worker's feedback, is its own value. No framed body is valid JSON.
pub(crate) fn plain_json(route: &Route, body: &[u8]) -> Option<Decoded> {
    if route.content_type.as_deref() != Some("application/json") {
        return None;
    }
    let text = str::from_utf8(body).ok()?;
    let arena = Bump::new();
    let value = json::parse(text, &arena).ok()?;
    Some(Decoded {
        subject: None,
        version: None,
        json: value.to_json(),
    })
}
