//! Drives the real sender and run through random schedules, against a fake broker, disk and clock.
//!
//! A schedule interleaves small steps of every party with faults. [`ledger`] checks each promise as
//! it goes. After the schedule, everything must end with the faults still in place. Then the faults
//! are lifted, and everything must arrive.
//!
//! `PROPTEST_CASES=1000000 cargo test --release --lib simulation` runs more schedules.

mod broker;
mod disk;
mod ledger;
mod process;
mod schedule;
mod world;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use world::World;

fn config() -> ProptestConfig {
    let mut config = ProptestConfig {
        failure_persistence: None,
        max_shrink_iters: 20_000,
        ..Default::default()
    };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = 2000;
    }
    if std::env::var_os("PROPTEST_RNG_SEED").is_none() {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn every_schedule_keeps_the_promises(scenario in schedule::scenario()) {
        // The pauses before retries are jittered.
        fastrand::seed(scenario.jitter_seed);
        let mut world = World::new(&scenario);
        for step in &scenario.steps {
            world.take(step);
        }
        world.end_despite_faults();
        world.recover();
        world.check_final_state();
    }
}
