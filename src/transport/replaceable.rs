//! A transport whose login can be changed while it is in use.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Attempt, Check, Inbox, Link, Listen, Transport};

/// Hands each call to the transport that it has at the time. Open connections stay as they are.
pub(crate) struct Replaceable(Mutex<Arc<dyn Transport>>);

impl Replaceable {
    pub fn new(transport: Arc<dyn Transport>) -> Arc<Replaceable> {
        Arc::new(Replaceable(Mutex::new(transport)))
    }

    pub fn replace(&self, transport: Arc<dyn Transport>) {
        *self.slot() = transport;
    }

    pub fn current(&self) -> Arc<dyn Transport> {
        Arc::clone(&self.slot())
    }

    fn slot(&self) -> MutexGuard<'_, Arc<dyn Transport>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Transport for Replaceable {
    fn connect(self: Arc<Self>) -> Attempt<'static, Box<dyn Link>> {
        self.current().connect()
    }

    fn listen(self: Arc<Self>, listen: Listen) -> Attempt<'static, Box<dyn Inbox>> {
        self.current().listen(listen)
    }

    fn set_up(self: Arc<Self>) -> Attempt<'static, Vec<String>> {
        self.current().set_up()
    }

    fn examine(self: Arc<Self>, exchanges: Vec<String>) -> Attempt<'static, Vec<Check>> {
        self.current().examine(exchanges)
    }

    fn missing_exchanges(self: Arc<Self>, exchanges: Vec<String>) -> Attempt<'static, Vec<String>> {
        self.current().missing_exchanges(exchanges)
    }
}
