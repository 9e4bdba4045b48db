//! `dlq export` and `dlq retry --from` with JSON Lines, and corrections in the library.

use avropub::corrections::Correction;
use avropub::publisher::Options;
use avropub::{Encoded, Outcome, Publisher};
use serde_json::json;

use super::{arrived, each, letters, samples};
use crate::fanout::Shop;
use crate::support::{Project, block_on};

/// Exports the letters, replaces some text, and sends the file back.
#[track_caller]
fn correct(project: &Project, old: &str, new: &str) -> crate::support::project::Ran {
    let export = project.run("dlq export").exits(0).out;
    assert!(export.contains(old), "{export}");
    project.write("fixes.jsonl", export.replace(old, new));
    project.run("dlq retry --from fixes.jsonl --json")
}

#[test]
fn a_correction_keeps_its_id_stays_if_it_fails_and_is_never_sent_twice() {
    let project = samples();
    let lines =
        "{\"count\": \"one\", \"big\": 9007199254740993}\n{\"count\": 2}\n{\"count\": \"two\"}\n";
    project.pipe("publish k", lines).exits(1);
    assert_eq!(arrived(&project).len(), 1);
    let before = letters(&project);
    let export = project.run("dlq export").exits(0).out;
    let first = r#"{"_dead_letter":1,"count":"one","big":9007199254740993}"#;
    assert_eq!(export.lines().next(), Some(first));

    project.write(
        "fixes.jsonl",
        export.replace("\"one\"", "1").replace("two", "three"),
    );
    let retry = || project.run("dlq retry --from fixes.jsonl --json").exits(1);
    assert_eq!(retry().counts(), [1, 0, 1, 0]);
    assert_eq!(
        retry().says("1 correction(s) were passed over").counts(),
        [0, 0, 1, 0]
    );

    let sent = arrived(&project);
    assert_eq!(each(&sent, "message_id"), [before[0]["message_id"].clone()]);
    assert_eq!(sent[0]["value"]["big"], 9_007_199_254_740_993_u64);
    let [left] = &letters(&project)[..] else {
        panic!("expected one letter")
    };
    for kept in ["id", "message_id", "source"] {
        assert_eq!(left[kept], before[1][kept]);
    }
    assert_eq!(left["record"], r#"{"count":"three"}"#);
    assert!(left["error"].as_str().unwrap().contains("three"));
}

#[test]
fn a_tables_row_is_read_as_in_its_first_run_through_two_corrections() {
    let project = samples();
    let table = "name;count;size;day;either;tags\n\
                 a;1;0,5;25/12/2026;x;\n\
                 007;x;1.250;03/04/2026;;{p,q}\n";
    project.write("rows.csv", table);
    project.run("publish k rows.csv").exits(1);
    arrived(&project);
    correct(&project, r#""count":"x""#, r#""count":"y""#).exits(1);
    correct(&project, r#""count":"y""#, r#""count":"2.000""#).exits(0);
    let expected = json!({
        "name": "007", "count": 2000, "big": null, "size": 1250.0, "day": "2026-04-03",
        "either": null, "tags": ["p", "q"],
    });
    assert_eq!(each(&arrived(&project), "value"), [expected]);
}

#[test]
fn a_spreadsheets_error_is_not_made_text_by_correcting_another_field() {
    let project = samples();
    project.pipe("publish k", "name,count\n#N/A,x\n").exits(1);
    correct(&project, "\"x\"", "1").exits(1);
    assert_eq!(letters(&project)[0]["field"], "name");
    correct(&project, "#N/A", "found").exits(0);
    assert_eq!(arrived(&project)[0]["value"]["name"], "found");
}

#[test]
fn a_record_that_cannot_be_read_is_corrected_as_text() {
    let project = samples();
    project
        .pipe("publish k", "{\"count\": 1}\n{\"count\": 2\n")
        .exits(1);
    project
        .pipe("publish k", "name,count\na,3\nb,c,4\n")
        .exits(1);
    arrived(&project);
    let export = project.run("dlq export").lines();
    assert_eq!(each(&export, "_text"), ["{\"count\": 2", "b,c,4"]);

    correct(&project, "b,c,4", "b,4\\nc,5")
        .exits(1)
        .says("several rows");
    correct(&project, "b,c,4", "\\\"b,c\\\",4").exits(1);
    correct(&project, ": 2", ": 2}").exits(0);
    let values = each(&arrived(&project), "value");
    assert_eq!(each(&values, "count"), [4, 2]);
    assert_eq!(values[0]["name"], "b,c");
}

#[test]
fn a_file_with_a_fault_of_its_own_sends_nothing() {
    let project = samples();
    project.pipe("publish k", r#"{"count": "x"}"#).exits(1);
    let good = "{\"_dead_letter\": 1, \"count\": 1}\n";
    for (rest, reason) in [
        (
            "{\"count\": 2}",
            "line 2: field _dead_letter: expected the number",
        ),
        ("{\"_dead_letter\": 1", "line 2: broken JSON"),
        (
            good,
            "line 2: dead letter 1: an earlier line corrects it too",
        ),
        (
            "{\"_dead_letter\": 99}",
            "dead letter 99: this store has never had",
        ),
    ] {
        project
            .pipe("dlq retry --from -", format!("{good}{rest}"))
            .exits(2)
            .says(reason);
    }
    project
        .pipe("dlq retry --from -", "name,count\na,1\n")
        .exits(2)
        .says("no column _dead_letter");
    project
        .run("dlq retry --from x --all")
        .exits(2)
        .says("cannot be used with");
    assert_eq!(arrived(&project).len(), 0);
}

#[test]
fn a_corrected_item_is_sent_alone_and_a_corrected_group_whole() {
    let shop = Shop::local();
    let order =
        json!({"id": 7, "lines": [{"sku": "a", "quantity": 1}, {"sku": "b", "quantity": 555}]});
    shop.project
        .pipe("publish line", order.to_string())
        .exits(1);
    let rows = "plate,well,volume\nP1,A1,1\nP1,A2,555\n";
    shop.project.pipe("publish labware", rows).exits(1);
    assert_eq!(shop.texts(), ["7/0/a"]);
    let ids = each(&shop.letters(), "message_id");

    correct(&shop.project, "555", "5").exits(0);
    let sent = shop.take();
    assert_eq!(each(&sent, "message_id"), ids);
    assert_eq!(sent[0]["value"]["text"], "7/1/b");
    assert_eq!(
        each(sent[1]["value"]["wells"].as_array().unwrap(), "volume"),
        [1.0, 5.0]
    );
}

#[test]
fn the_library_previews_a_correction_and_keeps_its_calls_properties() {
    let project = samples();
    block_on(async {
        let publisher = Publisher::open(project.config()).await.unwrap();
        let options = Options::new().header("site", "north").correlation_id("c-1");
        let record = json!({"count": "x"});
        let outcome = publisher.publish_with("k", &record, options).await.unwrap();
        assert!(matches!(outcome, Outcome::Dead { .. }));

        let wrong = [Correction::record(1, r#"{"count": "y"}"#)];
        assert_eq!(
            publisher.retry_corrected(&wrong).await.unwrap().counts.dead,
            1
        );
        let right = [Correction::record(1, r#"{"count": 3}"#)];
        let preview = publisher.preview_corrected(&right[0]).await.unwrap();
        assert!(matches!(preview.as_deref(), Some([Encoded::Message(_)])));
        assert_eq!(
            publisher
                .retry_corrected(&right)
                .await
                .unwrap()
                .counts
                .confirmed,
            1
        );
        assert_eq!(publisher.retry_corrected(&right).await.unwrap().gone, 1);
        assert!(
            publisher
                .preview_corrected(&right[0])
                .await
                .unwrap()
                .is_none()
        );
        publisher.close().await.unwrap();
    });
    let [message] = &arrived(&project)[..] else {
        panic!("expected one message")
    };
    assert_eq!(message["headers"]["site"], "north");
    assert!(
        message.to_string().contains("\"correlation_id\":\"c-1\""),
        "{message}"
    );
}
