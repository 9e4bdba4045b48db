//! The relay, between real databases and real RabbitMQ.

mod callers;
mod chaos;
mod client;
mod order;
pub mod rig;
mod rows;
mod setting_up;
mod stuck;
mod takeover;

/// Makes each scenario, a function of a database's kind, a test for each kind.
macro_rules! for_each_database {
    ($($scenario:ident),+ $(,)?) => {
        $(mod $scenario {
            #[test]
            #[ignore = "needs PostgreSQL and RabbitMQ"]
            fn postgres() {
                super::$scenario($crate::support::database::Kind::Postgres);
            }

            #[test]
            #[ignore = "needs MariaDB and RabbitMQ"]
            fn mariadb() {
                super::$scenario($crate::support::database::Kind::Mariadb);
            }
        })+
    };
}
use for_each_database;
