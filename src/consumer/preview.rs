//! Shows a message that has not been sent as a consumer would get it.

use serde_json::value::RawValue;

use super::delivery::Delivery;
use crate::decoder::Decoder;
use crate::error::{Result, error};
use crate::model::message::Message;

impl Decoder {
    /// One of our own messages as `consume` would print it.
    pub async fn preview(&mut self, message: &Message) -> Result<Box<RawValue>> {
        let decoded = self.decode(message.headers(), message.body()).await?;
        let delivery = Delivery::unreceived(Some(message.wire_id()), message.clone(), decoded);
        let mut line = Vec::new();
        // Writing to memory cannot fail.
        let _ = delivery.write_json_line(&mut line);
        serde_json::from_slice(&line).map_err(|cause| error!(Decode, "{cause}"))
    }
}
