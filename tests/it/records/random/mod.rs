//! proptest strategies for Avro schemas, for values of them, and for later versions of them.

mod evolution;
mod schemas;
mod values;

use proptest::prelude::ProptestConfig;
use proptest::test_runner::{RngAlgorithm, RngSeed};

pub use evolution::later_version;
pub use schemas::{Purpose, record_schema};
pub use values::{Sample, sample};

/// The same cases are tried on every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        // The default, ChaCha, is slow in a debug build.
        rng_algorithm: RngAlgorithm::XorShift,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
