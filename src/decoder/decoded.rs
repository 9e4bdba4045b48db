//! A decoded body, and how an Avro datum becomes its JSON.

use bumpalo::Bump;

use crate::avro::{Resolution, Schema, decode, decode_typed};
use crate::error::{Result, error};
use crate::input::typed::RowWriter;
use crate::model::message::Route;
use crate::registry::{Activity, Registered};
use crate::value::{Checked, Context, Conventions, InputSettings, json};

/// Room for the values of a usual message.
const ARENA_BYTES: usize = 4000;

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
    /// An Avro value as a typed record with no columns, if it is to be forwarded.
    pub(crate) typed: Option<Vec<u8>>,
}

/// What a body is decoded for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Reading,
    /// Its value goes through a template. JSON would turn its bytes, decimals and times into text.
    Forwarding,
}

/// Decodes a datum that `writer` wrote. With a `reader`, the value gets that schema's shape.
/// The caller fills in the subject and the version.
pub(crate) fn decode_datum(
    writer: &Registered,
    reader: Option<&Registered>,
    datum: &[u8],
    purpose: Purpose,
) -> Result<Decoded> {
    match reader {
        Some(reader) if reader.id() != writer.id() => {
            writer.check_rules(Activity::Migrating)?;
            reader.check_rules(Activity::Migrating)?;
        }
        _ => writer.check_rules(Activity::Reading)?,
    }
    let arena = Bump::with_capacity(ARENA_BYTES);
    let conventions = Conventions::alone(&InputSettings::default())?;
    let context = Context {
        arena: &arena,
        conventions: &conventions,
    };
    let misfit = |problem| error!(Decode, "the body does not fit its schema: {problem}");
    let Some(reader) = reader else {
        return read(&writer.schema, datum, context, purpose).map_err(misfit);
    };
    decode(&writer.schema, datum, context).map_err(misfit)?;
    let unfit = |problem| {
        let version = reader.version();
        error!(Decode, "it cannot be read as version {version}: {problem}")
    };
    let resolution = Resolution {
        writer: &writer.schema,
        reader: &reader.schema,
    };
    let resolved = resolution.rewrite(datum).map_err(unfit)?;
    read(&reader.schema, &resolved, context, purpose).map_err(unfit)
}

fn read<'a>(
    schema: &'a Schema,
    datum: &'a [u8],
    context: Context<'a>,
    purpose: Purpose,
) -> Checked<Decoded> {
    let mut decoded = Decoded {
        subject: None,
        version: None,
        json: decode(schema, datum, context)?.to_json(),
        typed: None,
    };
    if purpose == Purpose::Forwarding {
        let mut record = RowWriter::default();
        record.value(decode_typed(schema, datum, context)?);
        record.end_row();
        let line = record.whole_rows();
        decoded.typed = Some(line.strip_suffix(b"\n").unwrap_or(line).to_vec());
    }
    Ok(decoded)
}

/// A JSON body, such as a worker's feedback, is its own value. No framed body is valid JSON.
pub(crate) fn plain_json(route: &Route, body: &[u8]) -> Option<Decoded> {
    let media_type = route.content_type.as_deref()?.split(';').next()?.trim();
    if !media_type.eq_ignore_ascii_case("application/json") {
        return None;
    }
    any_json(body)
}

/// The same, whatever the message's content type is.
pub(crate) fn any_json(body: &[u8]) -> Option<Decoded> {
    let text = str::from_utf8(body).ok()?;
    let arena = Bump::new();
    let value = json::parse(text, &arena).ok()?;
    Some(Decoded {
        subject: None,
        version: None,
        json: value.to_json(),
        typed: None,
    })
}
