//! What a publisher's messages inherit from whatever caused them.

use std::sync::Arc;

use super::Publisher;
use crate::model::call_properties::Origin;
use crate::model::dead_letter::Payload;
use crate::model::message::{Headers, Route};
use crate::model::trace::{PARENT_HEADER, TraceContext};
use crate::pipeline::Encoded;

/// Each part goes only to a message that has none from its template or its call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Context {
    pub trace: Option<TraceContext>,
    pub correlation_id: Option<String>,
    pub origin: Option<Box<Origin>>,
}

impl Publisher {
    /// A clone whose messages carry this trace context, unless they have a `traceparent` header of
    /// their own. It stays with a message that is held, and with a dead letter for its retry.
    ///
    /// It is as cheap as any clone, so make one for each request. `None` gives one that adds none.
    #[must_use]
    pub fn with_trace(&self, trace: impl Into<Option<TraceContext>>) -> Publisher {
        self.with_context(Context {
            trace: trace.into(),
            ..Context::default()
        })
    }

    /// A clone whose dead letters name this call. It keeps the trace context.
    #[cfg(feature = "server")]
    pub(crate) fn with_origin(&self, origin: Origin) -> Publisher {
        let is_known = origin != Origin::default();
        self.with_context(Context {
            origin: is_known.then(|| Box::new(origin)),
            ..self.context.as_deref().cloned().unwrap_or_default()
        })
    }

    pub(crate) fn with_context(&self, context: Context) -> Publisher {
        let is_empty =
            context.trace.is_none() && context.correlation_id.is_none() && context.origin.is_none();
        Publisher {
            context: (!is_empty).then(|| Arc::new(context)),
            ..self.clone()
        }
    }
}

/// A route, and the same with the context added.
struct Extended {
    from: Arc<Route>,
    to: Arc<Route>,
}

impl Context {
    /// Neighbours that shared a route still share one afterwards.
    pub(super) fn apply_to(&self, records: &mut [Encoded]) {
        let mut last: Option<Extended> = None;
        for record in records {
            match record {
                Encoded::Message(message) => {
                    let extended = match last.take() {
                        Some(known) if Arc::ptr_eq(&known.from, &message.route) => known,
                        _ => self.extend(&message.route),
                    };
                    message.route = Arc::clone(&extended.to);
                    last = Some(extended);
                }
                Encoded::Invalid(letter) => {
                    if let Payload::Record(_, first_run) = &mut letter.payload {
                        let call = &mut Arc::make_mut(first_run).call;
                        self.fill_in(&mut call.headers, &mut call.correlation_id);
                        call.origin = call.origin.take().or_else(|| self.origin.clone());
                    }
                }
                Encoded::Skipped(_) => {}
            }
        }
    }

    fn extend(&self, from: &Arc<Route>) -> Extended {
        let mut route = Route::clone(from);
        self.fill_in(&mut route.headers, &mut route.correlation_id);
        route.origin = route.origin.or_else(|| self.origin.clone());
        Extended {
            from: Arc::clone(from),
            to: Arc::new(route),
        }
    }

    fn fill_in(&self, headers: &mut Headers, correlation_id: &mut Option<String>) {
        if let Some(trace) = &self.trace
            && !headers.contains_key(PARENT_HEADER)
        {
            trace.write_to(headers);
        }
        if correlation_id.is_none() {
            correlation_id.clone_from(&self.correlation_id);
        }
    }
}
