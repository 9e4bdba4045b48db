//! What a consumer or a worker must never do: lose a message, hang, or upset the queue's other consumers.

mod handlers;
