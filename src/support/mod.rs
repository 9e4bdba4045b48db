//! Small pieces that the rest is built on. None of them knows about records, schemas or brokers.

pub(crate) mod backoff;
pub(crate) mod files;
pub(crate) mod message_id;
pub(crate) mod names;
pub(crate) mod runtime;
pub(crate) mod secret;
pub(crate) mod settings;
pub(crate) mod sqlite;
pub(crate) mod tls;

/// Has a property test try the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded_cases(cases: u32) -> proptest::prelude::ProptestConfig {
    use proptest::test_runner::{RngAlgorithm, RngSeed};
    proptest::prelude::ProptestConfig {
        cases,
        rng_algorithm: RngAlgorithm::XorShift,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
