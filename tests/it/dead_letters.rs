//! The dead-letter store and `dlq`.

use serde_json::json;

use crate::support::broker::url;
use crate::support::proxy::Proxy;
use crate::support::{Project, QUEUE, aliquot, aliquots, block_on};

fn allow_negative_volumes(project: &Project, pipeline: &str) {
    let path = format!("config/pipelines/{pipeline}.yml");
    project.write(&path, project.read(&path).replace("$min: 0", "$min: -99"));
}

#[test]
fn a_dead_letter_keeps_its_record_and_leaves_only_once_it_is_sent() {
    let project = Project::shipped();
    let negative = aliquot(1).to_string().replace("1.5", "-3");
    project
        .pipe(
            "publish-volumes",
            format!("{}{negative}\nnot json\n", aliquots(0..1)),
        )
        .exits(1);
    assert_eq!(
        project.run("dlq retry --all --json").exits(1).counts(),
        [0, 0, 2, 0]
    );
    let letters = project.run("dlq list --json").exits(0).lines();
    let facts = |index: usize| {
        ["id", "stage", "record", "retries", "source"].map(|name| letters[index][name].clone())
    };
    assert_eq!(
        facts(0),
        [
            json!(1),
            json!("encode"),
            json!(negative),
            json!(1),
            json!("standard input line 2")
        ]
    );
    assert_eq!(
        facts(1),
        [
            json!(2),
            json!("read"),
            json!("not json"),
            json!(1),
            json!("standard input line 3")
        ]
    );
    assert_eq!(
        project.run("dlq show 1 --json").exits(0).lines(),
        letters[..1]
    );

    allow_negative_volumes(&project, "volumes");
    project.configure("amqp.schemas.subjects.volume_tracking.version", "7");
    assert_eq!(
        project.run("dlq retry 1 --json").exits(3).counts(),
        [0, 0, 0, 1]
    );
    project.configure("amqp.schemas.subjects.volume_tracking.version", "2");
    assert_eq!(
        project
            .run("dlq retry --stage encode --json")
            .exits(0)
            .counts(),
        [1, 0, 0, 0]
    );
    assert_eq!(
        project.run(&format!("consume {QUEUE} --timeout 0")).lines()[1]["message_id"],
        letters[0]["message_id"]
    );
    assert_eq!(project.run("dlq list --json").lines().len(), 1);
}

#[test]
fn a_retry_reads_a_record_as_its_first_run_did() {
    let project = Project::shipped();
    let row = |volume, day| {
        format!(
            "00000000-0000-4000-8000-000000000001;primary;pool;b;s;none;;{volume};;;{day}/03/2026 10:00\n"
        )
    };
    let header = "aliquot_uuid;aliquot_type;source_type;source_barcode;sample_name;used_by_type;used_by_barcode;volume;concentration;insert_size;recorded_at\n";
    project
        .pipe(
            "publish-volumes --timezone +02:00",
            header.to_owned() + &row("2,5", 25) + &row("-1,250", 4),
        )
        .exits(1);
    project
        .pipe(
            "publish-volumes --pipeline pacbio",
            project
                .read("examples/pacbio-aliquots.jsonl")
                .replace("48.5", "-7"),
        )
        .exits(1);
    project
        .run(&format!("consume {QUEUE} --timeout 0"))
        .exits(0);

    ["volumes", "pacbio"]
        .iter()
        .for_each(|pipeline| allow_negative_volumes(&project, pipeline));
    project.configure(
        "input",
        "{timezone: UTC, date_order: mdy, decimal_mark: point}",
    );
    assert_eq!(
        project.run("dlq retry --all --json").exits(0).counts(),
        [2, 0, 0, 0]
    );
    let arrived = project.run(&format!("consume {QUEUE} --timeout 0")).lines();
    assert_eq!(
        (
            &arrived[0]["value"]["volume"],
            &arrived[0]["value"]["recordedAt"]
        ),
        (&json!(-1.25), &json!("2026-03-04T08:00:00Z"))
    );
    assert_eq!(arrived[1]["value"]["volume"], -7.0);
}

#[test]
fn purging_and_retrying_need_ids_a_filter_or_all() {
    let project = Project::shipped();
    project
        .pipe("publish-volumes", aliquots(0..1) + "{}\n{}\n{\n")
        .exits(1);
    for refused in [
        "purge",
        "retry",
        "purge 99",
        "purge --error ''",
        "purge 1 --all",
    ] {
        project.run(&format!("dlq {refused}")).exits(2);
    }
    project
        .run("dlq purge --error 'broken JSON'")
        .exits(0)
        .says("purged 1");
    project
        .run("dlq purge --key other")
        .exits(0)
        .says("purged 0");
    project.run("dlq purge 2").exits(0).says("purged 1");
    assert_eq!(
        project.run("dlq purge --all --json").exits(0).lines(),
        [json!({"purged": 1})]
    );
}

#[test]
fn a_record_whose_pipeline_has_gone_holds_up_no_other() {
    let project = Project::shipped();
    let nested = project
        .read("examples/pacbio-aliquots.jsonl")
        .replace("48.5", "-7");
    project
        .pipe("publish-volumes --pipeline pacbio", nested)
        .exits(1);
    project
        .pipe("publish-volumes", aliquots(0..2).replace("1.5", "-3"))
        .exits(1);
    std::fs::remove_file(project.path("config/pipelines/pacbio.yml")).unwrap();
    allow_negative_volumes(&project, "volumes");
    assert_eq!(
        project
            .run("dlq retry --all --json")
            .exits(3)
            .says("pacbio")
            .counts(),
        [2, 0, 0, 1]
    );
}

/// A project with so many dead letters that a retry would send.
fn with_mended(count: usize) -> Project {
    let project = Project::shipped();
    project
        .pipe(
            "publish-volumes",
            aliquots(0..1) + &aliquots(0..count).replace("1.5", "-3"),
        )
        .exits(1);
    project
        .run(&format!("consume {QUEUE} --timeout 0"))
        .exits(0);
    allow_negative_volumes(&project, "volumes");
    project
}

#[test]
fn an_interrupted_retry_leaves_each_letter_in_one_place() {
    let project = with_mended(600);
    let running = project.start("dlq retry --all --json --rate 5");
    project.run(&format!("consume {QUEUE} --limit 1")).exits(0);
    running.signal("TERM");
    let [confirmed, held, ..] = running.wait().exits(2).says("interrupted").counts();
    let count = |command: &str| project.run(command).exits(0).lines().len();
    assert_eq!(
        count(&format!("consume {QUEUE} --timeout 0")) + 1,
        confirmed
    );
    assert_eq!(
        (count("outbox list --json"), count("dlq list --json")),
        (held, 600 - confirmed - held)
    );
}

#[test]
fn a_retry_that_fills_the_outbox_counts_and_removes_what_it_held() {
    let project = with_mended(5000);
    let broker = Proxy::down();
    project.configure("amqp.broker.url", &url(broker.port));
    project.configure(
        "amqp.schemas.subjects.volume_tracking.framing",
        "single-object",
    );
    project.configure("producer", "{max_outbox_mib: 1, max_in_flight: 500}");
    project.run("outbox retarget").exits(0);
    let [_, held, ..] = project
        .run("dlq retry --all --json --wait 0")
        .exits(2)
        .says("the outbox is full")
        .counts();
    let count = |command: &str| project.run(command).exits(0).lines().len();
    assert_eq!(
        (
            held > 0,
            count("outbox list --json"),
            count("dlq list --json")
        ),
        (true, held, 5000 - held)
    );
}

#[test]
fn a_registry_that_refuses_the_login_stops_a_retry() {
    let project = with_mended(3);
    let registry = block_on(wiremock::MockServer::start());
    block_on(
        wiremock::Mock::given(wiremock::matchers::any())
            .respond_with(wiremock::ResponseTemplate::new(401))
            .mount(&registry),
    );
    project.configure("amqp.schemas.registry_url", &registry.uri());
    assert_eq!(
        project.run("dlq retry --all --json").exits(2).counts(),
        [0; 4]
    );
    assert_eq!(project.run("dlq list --json").lines().len(), 3);
}
