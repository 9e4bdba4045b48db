//! The orders example, run as the manual says.

use serde_json::{Value, json};

use crate::support::Project;

fn orders() -> Project {
    let mut project = Project::shipped();
    project.set_variable("AVROPUB_CONFIG", "examples/orders/config/avropub.yml");
    project
}

#[test]
fn the_orders_example_passes_check_and_its_own_tests() {
    let project = orders();
    project.run("check").exits(0).says("7 ok, 0 failed");
    project.run("test").exits(0).says("9 ok, 0 failed");
}

#[test]
fn the_orders_example_publishes_exact_amounts() {
    let project = orders();
    project
        .run("publish events examples/orders/events.jsonl")
        .exits(0)
        .says("10 read: 9 confirmed, 0 held, 0 dead, 1 skipped");

    let messages = project.run("consume shop --timeout 0").exits(0).lines();
    let field_of = |subject: &str, field: &str| -> Value {
        let of_subject = messages.iter().filter(|one| one["subject"] == subject);
        of_subject.map(|one| one["value"][field].clone()).collect()
    };
    assert_eq!(field_of("order", "goods"), json!(["50.01", "36.49"]));
    assert_eq!(
        field_of("order-line", "total"),
        json!(["44.98", "5.03", "12.30", "4.20", "19.99"])
    );
    assert_eq!(field_of("payment", "amount"), json!(["54.96", "36.49"]));
}
