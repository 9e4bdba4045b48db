//! The config in `docs/traction.md`, in a directory that is laid out as Traction's is.

use crate::support::broker::{Topology, shared_port, url};
use crate::support::registry::Registry;
use crate::support::{Project, repository};

/// A pipeline file in Traction's own format.
const TRACTIONS_PIPELINE: &str = "
volume_tracking:
  avro_schema_version_2:
    fields:
      limsId: {type: ':string', value: Traction}
";

fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

fn config_of_the_page() -> String {
    let page = read("docs/traction.md");
    let (_, rest) = page.split_once("```yaml\n").unwrap();
    rest.split_once("```").unwrap().0.to_owned()
}

/// The variables take the place of the example's broker and registry.
fn traction(config: &str, broker_url: &str, registry: &Registry) -> Project {
    let mut project = Project::empty();
    project.write("config/avropub.yml", config);
    project.write("config/pipelines/pacbio.yml", TRACTIONS_PIPELINE);
    project.write(
        "config/avropub-pipelines/pacbio.yml",
        read("config/pipelines/pacbio.yml"),
    );
    project.write("export.jsonl", read("examples/pacbio-aliquots.jsonl"));
    project.set_variable("BROKER_PASSWORD", "guest");
    project.set_variable("RABBITMQ_URL", broker_url);
    project.set_variable("SCHEMA_REGISTRY_URL", &registry.url());
    project
}

#[test]
#[ignore = "needs RabbitMQ"]
fn the_config_sends_what_tractions_consumers_need() {
    let topology = Topology::new(shared_port());
    let registry = Registry::start();
    let exchange = format!("exchange: {}", topology.name);
    let config = config_of_the_page().replace("exchange: traction", &exchange);
    let project = traction(&config, &url(topology.port), &registry);
    project.run("doctor --env production").exits(0);
    let published = project.run("publish-volumes export.jsonl --env production --json");
    // The pipeline's `when` skips one of the five aliquots.
    assert_eq!(published.exits(0).counts(), [4, 0, 0, 1]);

    let deliveries = topology.drain();
    assert_eq!(deliveries.len(), 4);
    for delivery in deliveries {
        assert_eq!(delivery.data[..2], [0xc3, 0x01]);
        assert_eq!(delivery.properties["headers"]["encoder_type"], "binary");
        assert_eq!(delivery.properties["headers"]["version"], 2);
    }
}

#[test]
fn each_change_that_is_always_needed_is_needed() {
    let registry = Registry::start();
    let config = config_of_the_page();
    let exit_code = |config: &str, arguments: &str| {
        let project = traction(config, "local:", &registry);
        let command = format!("publish-volumes export.jsonl --dry-run {arguments}");
        project.run(&command).code
    };
    assert_eq!(exit_code(&config, "--env production"), 0);
    assert_ne!(exit_code(&config, ""), 0);
    for key in ["framing:", "pipelines_dir:"] {
        let without = config.replace(key, "#");
        assert_ne!(exit_code(&without, "--env production"), 0, "{key}");
    }
}
