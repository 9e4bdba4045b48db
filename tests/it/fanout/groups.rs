//! A builder's `group_by`. Half a plate must never look whole.

use serde_json::{Value, json};

use super::{Shop, assert_distinct, assert_holds, ids, row, texts};
use crate::support::{json_lines, wait_until};

const HEADER: &str = "plate,well,volume\n";

/// Each message as its plate and its number of wells, such as `P1:2`.
fn plates(shop: &Shop) -> Vec<String> {
    let plate = |message: &Value| {
        let value = &message["value"];
        assert_eq!(value["number"], value["wells"].as_array().unwrap().len());
        format!("{}:{}", value["text"].as_str().unwrap(), value["number"])
    };
    shop.take().iter().map(plate).collect()
}

#[test]
fn neighbouring_rows_make_one_record_in_every_format() {
    let rows = [row("P1", "A1"), row("P1", "A\n2"), row("P2", "A1")];
    let shop = Shop::local();
    for input in [
        json_lines(rows.clone()),
        serde_json::to_string_pretty(&rows).unwrap(),
        format!("{HEADER}P1,A1,1\nP1,\"A\n2\",1\n\nP2,A1,1"),
        "Plate\tWell\tVolume\r\nP1\tA1\t1\r\nP1\t\"A\n2\"\t1\r\nP2\tA1\t1\r\n".to_owned(),
    ] {
        shop.project.write("rows", &input);
        let ran = shop.project.run("publish labware rows --json").exits(0);
        assert_eq!(ran.counts(), [2, 0, 0, 0]);
        let messages = shop.take();
        assert_eq!(texts(&messages), ["P1", "P2"]);
        assert_eq!(
            messages[0]["value"]["wells"],
            json!([{"position": "A1", "volume": 1.0}, {"position": "A\n2", "volume": 1.0}])
        );
        assert_distinct(&ids(&messages));
    }
}

#[test]
fn a_bad_value_makes_one_letter_of_all_the_rows_and_its_retry_sends_them_all() {
    let shop = Shop::local();
    let table = format!("{HEADER}P1,A1,1\nP1,A2,101\nP1,A3,1\nP2,A1,1\n");
    let ran = shop.project.pipe("publish labware --json", table).exits(1);
    assert_eq!(ran.counts(), [1, 0, 1, 0]);
    assert_eq!(plates(&shop), ["P2:1"]);
    let letters = shop.letters();
    assert_eq!(letters[0]["record"], "P1,A1,1\nP1,A2,101\nP1,A3,1");
    assert_eq!(letters[0]["source"], "standard input lines 2 to 4");
    assert_eq!(letters[0]["field"], "wells[1].volume");

    shop.raise_limits();
    shop.project.run("dlq retry --all").exits(0);
    let retried = shop.take();
    assert_eq!(retried[0]["value"]["number"], 3);
    assert_eq!(ids(&retried), ids(&letters));
}

#[test]
fn a_row_with_no_group_value_spoils_each_group_that_it_touches() {
    let no_plate = json!({"well": "A9", "volume": 1}).to_string();
    let blank_plate = row(" ", "A9").to_string();
    for stray in [r#"{"plate": "P2", "well"#, &no_plate, &blank_plate] {
        // `?` is the stray, and each digit is a row of that plate.
        for (rows, sent, dead) in [
            ("12?23", vec!["P1:1", "P3:1"], 1),
            ("122?34", vec!["P1:1", "P4:1"], 2),
            ("122?", vec!["P1:1"], 1),
        ] {
            let line = |symbol| match symbol {
                '?' => format!("{stray}\n"),
                digit => format!("{}\n", row(&format!("P{digit}"), "A1")),
            };
            let shop = Shop::local();
            let input: String = rows.chars().map(line).collect();
            let ran = shop.project.pipe("publish labware --json", input).exits(1);
            assert_eq!(ran.counts(), [sent.len(), 0, dead, 0], "{rows} {stray}");
            assert_eq!(plates(&shop), sent);
            for letter in shop.letters() {
                assert_holds(&letter["error"], "which may belong to this group");
                assert_holds(&letter["record"], stray);
            }
            let retried = shop.project.run("dlq retry --all --json").exits(1);
            assert_eq!(retried.counts(), [0, 0, dead, 0]);
        }
    }
}

#[test]
fn a_plate_that_is_named_only_on_its_first_row_is_not_sent_with_one_well() {
    let shop = Shop::local();
    let table = format!("{HEADER}P1,A1,1\n,A2,1\nP2,A1,1\n,A2,1\n");
    let ran = shop.project.pipe("publish labware --json", table).exits(1);
    assert_eq!(ran.counts(), [0, 0, 2, 0]);
}

#[test]
fn a_value_that_comes_back_refuses_the_files_before_anything_is_sent() {
    let shop = Shop::local();
    let project = &shop.project;
    let many: String = (0..600).map(|plate| format!("P{plate},A1,1\n")).collect();
    project.write("many.csv", format!("{HEADER}{many}"));
    project.write("back.csv", format!("{HEADER}{many}P0,A2,1\n"));
    project.write("rest.csv", format!("{HEADER}P599,A2,1\n"));
    for (files, error) in [
        ("back.csv", "back.csv line 602: the group \"P0\" comes back"),
        (
            "many.csv rest.csv",
            "rest.csv line 2: the group \"P599\" comes back",
        ),
    ] {
        let ran = project.run(&format!("publish labware {files} --json"));
        assert_eq!(ran.exits(2).says(error).counts(), [0, 0, 0, 0]);
        let encoded = project.run(&format!("encode labware {files}"));
        assert!(encoded.exits(2).says(error).bytes.is_empty());
    }
    assert!(shop.take().is_empty());
}

#[test]
fn a_slip_in_a_group_value_spoils_its_group_and_does_not_split_it() {
    for (value, slip) in [("P1", "P1 "), ("P1", "p1"), ("007", "7"), ("7", "7.0")] {
        let shop = Shop::local();
        let table = format!("{HEADER}{value},A1,1\n{slip},A2,1\n1.1,A1,1\n1.10,A1,1\n");
        let ran = shop.project.pipe("publish labware", table).exits(1);
        ran.says(&format!("`group_by` gives \"{slip}\""));
        assert_eq!(plates(&shop), ["1.1:1", "1.10:1"]);

        let apart = format!("{HEADER}{value},A1,1\nP2,A1,1\n{slip},A2,1\n");
        shop.project.write("apart", apart);
        let ran = shop.project.run("publish labware apart");
        ran.exits(2).says("comes back");
        assert!(shop.take().is_empty());
    }
}

#[test]
fn the_template_says_whether_like_values_are_one() {
    let table = format!("{HEADER}P1,A1,1\np1,A2,1\n");
    for (template, expected) in [
        ("upper (trim plate)", &["P1:2"][..]),
        ("sha256 plate", &["P1:1", "p1:1"]),
    ] {
        let shop = Shop::local();
        let group_by = format!("group_by: '{{{{{template}}}}}'");
        shop.edit_pipeline("group_by: \"{{plate}}\"", &group_by);
        shop.project.pipe("publish labware", &table).exits(0);
        assert_eq!(plates(&shop), expected);
    }
}

#[test]
fn a_value_that_comes_back_stops_a_pipe_and_its_row_is_kept() {
    let shop = Shop::local();
    let table = format!("{HEADER}P1,A1,1\nP2,A1,1\nP1,A2,1\n");
    let ran = shop.project.pipe("publish labware --json", table);
    assert_eq!(ran.exits(2).says("comes back").counts(), [2, 0, 1, 0]);
    assert_eq!(plates(&shop), ["P1:1", "P2:1"]);
    assert_eq!(shop.letters()[0]["record"], "P1,A2,1");
    shop.project.run("dlq retry --all").exits(1);
    assert!(shop.take().is_empty());
}

#[test]
fn a_group_that_a_stop_cuts_is_a_dead_letter_that_a_retry_does_not_send() {
    let shop = Shop::local();
    let mut running = shop.project.start("publish labware --json");
    running.feed(json_lines([
        row("P1", "A1"),
        row("P2", "A1"),
        row("P2", "A2"),
    ]));
    running.feed(r#"{"plate": "P2", "we"#);
    wait_until("the first plate has arrived", || plates(&shop) == ["P1:1"]);
    wait_until("the pipe is empty", || running.unread_input() == 0);
    running.signal("INT");
    let ran = running.wait_with_input_open().exits(2);
    assert_eq!(ran.counts(), [1, 0, 1, 0]);
    let letters = shop.letters();
    assert_eq!(letters[0]["record"].as_str().unwrap().lines().count(), 3);
    assert_holds(&letters[0]["error"], "may lack rows");
    shop.project.run("dlq retry --all").exits(1);
    assert!(shop.take().is_empty());
}

#[test]
fn a_group_that_an_error_cuts_is_not_sent() {
    let shop = Shop::local();
    let rows = [row("P1", "A1"), row("P2", "A1"), row("P2", "A2")];
    let whole = serde_json::to_string_pretty(&rows).unwrap();
    let cut = &whole[..whole.len() - 12];
    shop.project.write("cut.json", cut);
    let file = shop.project.run("publish labware cut.json --json").exits(2);
    assert_eq!(file.counts(), [0, 0, 0, 0]);

    let pipe = shop.project.pipe("publish labware --json", cut).exits(2);
    assert_eq!(pipe.counts(), [1, 0, 1, 0]);
    assert_eq!(plates(&shop), ["P1:1"]);
    assert_holds(&shop.letters()[0]["error"], "may lack rows");
}

#[test]
fn a_group_that_is_too_large_is_one_dead_letter() {
    let shop = Shop::local();
    let mut large = row("P1", "A1");
    large["note"] = "x".repeat(6 << 20).into();
    let rows = [
        large.clone(),
        large.clone(),
        large,
        row("P1", "A2"),
        row("P2", "A1"),
    ];
    let ran = shop
        .project
        .pipe("publish labware --json", json_lines(rows));
    assert_eq!(
        ran.exits(1).says("larger than 16 MiB").counts(),
        [1, 0, 1, 0]
    );
    shop.project.run("dlq retry --all").exits(1);
    assert_eq!(plates(&shop), ["P2:1"]);
}

#[test]
fn a_table_needs_the_columns_that_its_rows_are_read_for() {
    let shop = Shop::local();
    let ran = shop.project.pipe("publish labware", "plate,well\nP1,A1\n");
    ran.exits(2).says("no column volume");
}

#[test]
fn a_later_group_can_prove_how_numbers_are_written() {
    let shop = Shop::local();
    let table = "plate;well;volume\nP1;A1;1,500\nP1;A2;2,250\nP2;A1;3\nP3;A1;1\nP3;A2;0,5\n";
    shop.project.write("rows.csv", table);
    for source in ["rows.csv", "-"] {
        let publish = format!("publish labware {source} --json");
        assert_eq!(shop.project.pipe(&publish, table).counts(), [3, 0, 0, 0]);
        assert_eq!(shop.take()[0]["value"]["wells"][1]["volume"], 2.25);
    }
}

#[test]
fn several_values_can_make_up_a_group_value() {
    let shop = Shop::local();
    shop.edit_pipeline(
        "group_by: \"{{plate}}\"",
        "group_by: ['{{run}}', '{{plate}}']",
    );
    let table = "run,plate,well,volume\n1,P1,A1,1\n1,P1,A2,1\n2,P1,A1,1\n";
    shop.project.pipe("publish labware", table).exits(0);
    assert_eq!(plates(&shop), ["P1:2", "P1:1"]);
}

#[test]
fn an_interrupted_file_goes_on_at_the_start_of_a_group() {
    let shop = Shop::local();
    shop.project.configure("producer.max_in_flight", "4");
    let rows = (0..600).map(|number| row(&format!("P{}", number / 3), "A1"));
    shop.project.write("rows.jsonl", json_lines(rows));
    let slow = shop.project.start("publish labware rows.jsonl --rate 10");
    let mut arrived = Vec::new();
    wait_until("some plates have arrived", || {
        arrived.extend(plates(&shop));
        arrived.len() > 2
    });
    slow.signal("INT");
    slow.wait().exits(2);

    let resumed = shop.project.run("publish labware rows.jsonl");
    resumed.exits(0).says("resumed after");
    arrived.extend(plates(&shop));
    let expected: Vec<String> = (0..200).map(|plate| format!("P{plate}:3")).collect();
    assert_eq!(arrived, expected);
}
