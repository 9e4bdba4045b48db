//! Publishes in batches through RabbitMQ's stream client, and waits for every confirm.

use std::sync::Arc;

use rabbitmq_stream_client::Environment;
use rabbitmq_stream_client::types::Message;
use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::Result;
use crate::aliquots::Aliquots;

const STREAM: &str = "volumes-stream";
const BATCH_MESSAGES: usize = 1000;
const MOST_UNCONFIRMED: u32 = 20_000;
/// An aliquot's body fits in this without growing.
const BODY_BYTES: usize = 192;

#[tokio::main]
pub async fn publish(mut aliquots: Aliquots<'_>, port: u16) -> Result<()> {
    let broker = Environment::builder().host("127.0.0.1").port(port);
    let broker = broker.build().await?;
    let producer = broker.producer().batch_size(BATCH_MESSAGES);
    let producer = producer.build(STREAM).await?;
    let window = Arc::new(Semaphore::new(MOST_UNCONFIRMED as usize));
    loop {
        let mut batch = Vec::with_capacity(BATCH_MESSAGES);
        while batch.len() < BATCH_MESSAGES && aliquots.advance()? {
            batch.push(message(&mut aliquots)?);
        }
        if batch.is_empty() {
            break;
        }
        window.acquire_many(batch.len() as u32).await?.forget();
        let window = Arc::clone(&window);
        let sending = producer.batch_send(batch, move |status| {
            // Closing the window makes the next wait for it fail.
            match status {
                Ok(status) if status.confirmed() => window.add_permits(1),
                _ => window.close(),
            }
            std::future::ready(())
        });
        sending.await?;
    }
    window.acquire_many(MOST_UNCONFIRMED).await?.forget();
    Ok(producer.close().await?)
}

/// The message of the aliquot that was read last, with the id and headers that avropub sends.
fn message(aliquots: &mut Aliquots<'_>) -> Result<Message> {
    let mut id_buffer = Uuid::encode_buffer();
    let id = Uuid::new_v4().hyphenated().encode_lower(&mut id_buffer);
    let mut body = Vec::with_capacity(BODY_BYTES);
    aliquots.encode(id, &mut body)?;
    let message = Message::builder()
        .body(body)
        .properties()
        .message_id(id.to_owned())
        .message_builder()
        .application_properties()
        .insert("subject", "create-aliquot-in-mlwh")
        .insert("version", 2)
        .insert("encoder_type", "binary")
        .message_builder()
        .build();
    Ok(message)
}
