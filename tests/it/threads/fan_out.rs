//! Records that have several parts, or that are too large to be encoded beside others.

use serde_json::{Value, json};

use super::Trace;
use crate::fanout::{Shop, order};
use crate::records::rig::Rig;
use crate::support::json_lines;

fn event(number: usize, rng: &mut fastrand::Rng) -> Value {
    let id = number.to_string();
    let mut event = match rng.usize(..6) {
        0 => json!({"type": "paid", "id": id, "amount": rng.u32(..110)}),
        1 => json!({"type": "ping"}),
        2 => json!({"type": "unheard of"}),
        _ => {
            let quantities: Vec<u32> = (0..rng.usize(..5)).map(|_| rng.u32(..105)).collect();
            order(&id, &quantities)
        }
    };
    event["pad"] = "p".repeat(600).into();
    event
}

#[test]
fn routes_and_items_give_what_one_thread_gives() {
    let shop = Shop::local();
    shop.set("line", "headers", "{sku: '{{sku}}'}");
    let mut rng = fastrand::Rng::with_seed(1);
    let mut events: Vec<Value> = (0..2500).map(|number| event(number, &mut rng)).collect();
    // One record has more parts than a piece may hold, and so do some neighbours together.
    events[1500] = order("long", &[1; 7000]);
    events[2000..2012].fill(order("longish", &[1; 600]));
    let text = json_lines(events);
    let trace = Trace::on_any_threads(&shop.project.config(), "events", &[text.as_bytes()]);
    assert_eq!(trace.stop, None);
    assert_eq!(trace.count("long/"), 7000);
    assert_eq!(trace.count("longish/"), 12 * 600);
    assert!(trace.count(" dead ") > 400 && trace.count(" skip ") > 400);
}

#[test]
fn large_and_oversize_records_keep_their_places_among_small_ones() {
    let rig = Rig::field("int", "'{{n}}'");
    let mut text = String::new();
    for n in 0..3000 {
        let length = match n {
            1500 | 1501 => 3 << 20,
            2000 => 17 << 20,
            2500..2510 => 200_000,
            _ => 500,
        };
        text += &format!("{{\"n\": {n}, \"pad\": \"{}\"}}\n", "p".repeat(length));
    }
    let trace = Trace::on_any_threads(&rig.config(), "k", &[text.as_bytes()]);
    assert_eq!(trace.count(" message "), 2999);
    assert!(trace.results[2000].contains("line 2001\") the record is larger than 16 MiB"));
}

#[test]
fn no_line_of_a_quoted_cell_beyond_the_limit_is_taken_for_a_row() {
    let before = "n,s\n".to_owned() + &format!("1,\"{}, b\"\n", "a".repeat(900)).repeat(2000);
    let read = |cell: &str| {
        let text = format!("{before}2,\"{cell}\"\n3,b\n");
        let rig = Rig::field("int", "'{{n}}'");
        Trace::on_any_threads(&rig.config(), "k", &[text.as_bytes()])
    };
    let many_lines = format!("4,{}\n", "z".repeat(4000)).repeat(4400);
    let long_line = "z".repeat(17 << 20);
    for cell in [many_lines, format!("{long_line}\n4,z\n")] {
        let trace = read(&cell);
        assert_eq!(trace.count("message "), 2000);
        let stop = trace.stop.unwrap();
        assert!(stop.contains("line 2002: a quote is stray"), "{stop}");
    }
    let trace = read(&long_line);
    assert_eq!(trace.count("message "), 2001);
    assert_eq!((trace.count("larger than 16 MiB"), trace.stop), (1, None));
}
