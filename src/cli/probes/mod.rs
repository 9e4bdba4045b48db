//! The port that `--listen` opens for `work` and `relay`, if this build can serve HTTP.

#[cfg(not(feature = "server"))]
mod absent;
#[cfg(feature = "server")]
mod served;

#[cfg(not(feature = "server"))]
pub use absent::{Planned, Serving};
#[cfg(feature = "server")]
pub use served::{Planned, Serving, options_with_metrics};
