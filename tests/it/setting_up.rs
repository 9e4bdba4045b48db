//! `init`, `doctor`, help, and the YAML of the docs.

use serde_json::json;

use crate::support::broker::{Topology, shared_port};
use crate::support::proxy::Proxy;
use crate::support::registry::Registry;
use crate::support::{Project, repository};

/// Runs the command that `init` says is next.
fn follow(project: &Project, init: &str) {
    let out = project.run(init).exits(0).out;
    project
        .run(out.split_once("Next: avropub ").unwrap().1)
        .exits(0);
    for command in ["check", "test", "doctor"] {
        project.run(command).exits(0);
    }
}

#[test]
fn init_writes_a_project_that_works_and_never_overwrites() {
    let project = Project::empty();
    project.write("examples/pacbio-aliquots.jsonl", "mine");
    follow(&project, "init");
    assert_eq!(project.read("examples/pacbio-aliquots.jsonl"), "mine");
    assert!(!project.run("init").exits(0).out.contains("wrote"));
    assert!(
        project
            .run("init 'my lab'")
            .exits(0)
            .out
            .contains("Next: cd 'my lab' && avropub")
    );
}

#[test]
fn init_starts_a_template_sample_and_test_for_any_schema() {
    let logical = |ty, logical| json!({"type": ty, "logicalType": logical});
    let twin =
        |name| json!({"type": "record", "name": name, "fields": [{"name": "id", "type": "int"}]});
    let types = [
        json!("boolean"),
        json!("long"),
        json!("bytes"),
        json!(["null", "Order"]),
        json!({"type": "map", "values": {"type": "array", "items": "Order"}}),
        json!([twin("A"), twin("B")]),
        json!({"type": "fixed", "name": "F", "size": 3}),
        json!({"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 2}),
        logical("string", "uuid"),
        logical("int", "date"),
        logical("long", "time-micros"),
        logical("long", "local-timestamp-millis"),
    ];
    let names = ["null", "elsewhere", "len"]
        .map(str::to_owned)
        .into_iter()
        .chain((0..).map(|number| format!("field{number}")));
    let fields: Vec<_> = names
        .zip(types)
        .map(|(name, ty)| json!({"name": name, "type": ty}))
        .collect();
    for schema in [
        json!({"type": "record", "name": "Order", "fields": fields}),
        json!("string"),
    ] {
        let project = Project::empty();
        project.write("new-order.avsc", schema.to_string());
        follow(&project, "init --schema new-order.avsc");
        assert_eq!(
            project
                .run("consume new_order --timeout 0")
                .exits(0)
                .lines()[0]["subject"],
            "new-order"
        );
    }
}

#[test]
fn init_takes_a_subject_from_the_registry_and_leaves_a_config_alone() {
    let (registry, mut project) = (Registry::start(), Project::empty());
    project.set_variable("SCHEMA_REGISTRY_URL", &registry.url());
    follow(&project, "init --subject labware-moved");
    let config = project.read("config/avropub.yml");
    assert!(
        project
            .run("init --subject location")
            .exits(0)
            .out
            .contains(r#""location": {subject: "location", version: 1}"#)
    );
    assert_eq!(project.read("config/avropub.yml"), config);
}

#[test]
fn doctor_names_each_failure_with_its_fix_and_stores_nothing() {
    let (registry, broker, project) = (Registry::start(), Proxy::down(), Project::shipped());
    registry.serve(&project);
    project.run("doctor").exits(0);
    assert!(!project.path("config/.avropub").exists());

    project.configure("amqp.broker.url", &crate::support::broker::url(broker.port));
    project.configure("amqp.schemas.subjects.volume_tracking.subject", "unknown");
    project.configure("state_dir", "avropub.yml/state");
    let out = project.run("doctor").exits(2).out;
    ["set state_dir", "schema push", "that RabbitMQ is running"]
        .iter()
        .for_each(|fix| assert!(out.contains(fix), "{out}"));
    let _outage = registry.outage();
    assert!(
        project
            .run("doctor")
            .exits(2)
            .out
            .contains("that the registry is running")
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn doctor_declares_nothing_and_setup_declares_every_kind_of_queue() {
    let topology = Topology::named(shared_port());
    let (project, name) = (topology.project(), &topology.name);
    let queues = ["classic", "quorum", "stream"]
        .map(|kind| format!("{name}-{kind}: {{type: {kind}, bind: {{headers: {{version: 2}}}}}}"));
    project.configure(
        "amqp.queues",
        &format!(
            "{{{}, {name}: {{bind: {{headers: {{}}}}}}}}",
            queues.join(", ")
        ),
    );
    (0..2).for_each(|_| {
        assert!(
            project
                .run("doctor")
                .exits(2)
                .out
                .contains(&format!("no exchange '{name}'"))
        )
    });
    (0..2).for_each(|_| drop(project.run("setup").exits(0)));
    project.run("doctor").exits(0);
    assert_eq!(topology.depth(), 0);

    project
        .run("publish-volumes examples/aliquots.jsonl")
        .exits(0);
    for arguments in ["classic", "quorum", "stream --offset first"] {
        assert_eq!(
            project
                .run(&format!("consume {name}-{arguments} --limit 3"))
                .exits(0)
                .lines()
                .len(),
            3
        );
    }
}

#[test]
fn every_command_has_an_example_and_shells_get_completions() {
    let project = Project::empty();
    let mut commands = vec![String::new()];
    while let Some(command) = commands.pop() {
        let help = project.run(&format!("{command} --help")).exits(0).out;
        assert!(command.is_empty() || help.contains("Example"), "{command}");
        let listed = help
            .split_once("Commands:\n")
            .map_or("", |(_, rest)| rest)
            .lines()
            .map_while(|line| line.split_whitespace().next());
        commands.extend(
            listed
                .filter(|name| *name != "help")
                .map(|name| format!("{command} {name}")),
        );
    }
    assert!(
        project
            .run("completions zsh")
            .exits(0)
            .out
            .contains("publish-volumes")
    );
    assert!(
        project
            .run("--version")
            .exits(0)
            .out
            .contains(env!("CARGO_PKG_VERSION"))
    );
}

/// The config's top-level keys that the docs show without `amqp`.
const OTHER_SECTIONS: [&str; 8] = [
    "circuit_breaker",
    "consumer",
    "history",
    "input",
    "producer",
    "relay",
    "server",
    "state_url",
];

/// A block with one of the config's top-level keys is a config, and any other is a pipeline.
#[test]
fn the_yaml_of_the_docs_loads() {
    let pages = std::fs::read_dir(repository("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([repository("README.md")]);
    let secret_files = regex::Regex::new(r"\$\{file:([^}]*)}").unwrap();
    let mut loaded = 0;
    for page in pages.filter(|path| path.extension().is_some_and(|ending| ending == "md")) {
        for block in std::fs::read_to_string(&page)
            .unwrap()
            .split("```yaml\n")
            .skip(1)
            .map(|rest| rest.split_once("```").unwrap().0)
        {
            let mut project = Project::shipped();
            let block = &*secret_files.replace_all(block, "the-content-of-$1");
            let variables = block
                .split("${")
                .skip(1)
                .filter_map(|rest| rest.split_once('}'))
                .filter(|(name, _)| !name.contains(":-"));
            variables
                .for_each(|(name, _)| project.set_variable(name, "a-value-that-is-long-enough"));
            project.set_variable("AVROPUB_ENV", "production");
            let starts = |keys: &[&str]| {
                block
                    .lines()
                    .any(|line| keys.iter().any(|key| line.starts_with(&format!("{key}:"))))
            };
            if starts(&["amqp", "production"]) {
                project.write("config/avropub.yml", block);
            } else if starts(&OTHER_SECTIONS) {
                project.write(
                    "config/avropub.yml",
                    format!("amqp: {{broker: {{url: 'local:'}}}}\n{block}"),
                );
            } else {
                project.write("config/pipelines/from-the-docs.yml", block);
            }
            let ran = project.run("check");
            assert!(
                ran.err.contains(" ok, "),
                "{}:\n{block}\n{}",
                page.display(),
                ran.err
            );
            loaded += 1;
        }
    }
    assert!(loaded >= 5);
}
