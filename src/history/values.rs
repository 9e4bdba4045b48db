//! Decodes the bodies in the history, each with the schema that wrote it.

use std::sync::Arc;

use foldhash::HashMap;

use super::History;
use crate::avro::Frame;
use crate::decoder::{Decoder, decoded};
use crate::error::Result;
use crate::model::message::Route;
use crate::registry::Registered;

pub(super) struct Values<'a> {
    history: &'a History,
    /// The stored schemas that have been asked for, by their digests.
    schemas: HashMap<i64, Option<Arc<Registered>>>,
    /// Decodes a message whose schema is not stored, as a consumer would. Such a message was made
    /// while no history was kept, or by another producer.
    decoder: Option<Decoder>,
}

impl<'a> Values<'a> {
    pub fn new(history: &'a History) -> Values<'a> {
        Values {
            history,
            schemas: HashMap::default(),
            decoder: None,
        }
    }

    /// The outer error is the store's. The inner one says why this body cannot be decoded.
    pub async fn json(&mut self, route: &Route, body: &[u8]) -> Result<Result<String>> {
        if let Some(schema) = &route.schema
            && let Some(writer) = self.stored_schema(schema.digest).await?
        {
            return Ok(decode(writer, body));
        }
        Ok(self.decode_as_consumer(route, body).await)
    }

    async fn stored_schema(&mut self, digest: i64) -> Result<Option<&Registered>> {
        if !self.schemas.contains_key(&digest) {
            let text = self.history.store.history_schema(digest).await?;
            let schema = text.as_deref().map(Registered::from_history).transpose()?;
            self.schemas.insert(digest, schema);
        }
        Ok(self.schemas[&digest].as_deref())
    }

    async fn decode_as_consumer(&mut self, route: &Route, body: &[u8]) -> Result<String> {
        if let Some(plain) = decoded::plain_json(route, body) {
            return Ok(plain.json);
        }
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            None => self.decoder.insert(Decoder::open(&self.history.config)?),
        };
        Ok(decoder.decode(&route.headers, body).await?.json)
    }
}

fn decode(writer: &Registered, body: &[u8]) -> Result<String> {
    let (frame, rest) = Frame::split(body)?;
    let datum = frame.datum(&writer.schema, rest);
    Ok(decoded::decode_datum(writer, None, &datum, decoded::Purpose::Reading)?.json)
}
