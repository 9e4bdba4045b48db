use std::time::Duration;

use super::*;

fn load(text: &str, environment: Option<&str>, variables: &[(&str, &str)]) -> Result<Config> {
    let lookup = |name: &str| {
        variables
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| (*value).to_owned())
    };
    Config::from_text(
        text,
        Path::new("base"),
        environment.map(str::to_owned),
        &lookup,
    )
}

fn nodes(broker: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let config = load(&format!("amqp: {{broker: {broker}}}"), None, variables).unwrap();
    let show = |node: &Node| {
        format!(
            "{}:{}@{} {} tls={}",
            node.username,
            node.password.0,
            node.address(),
            node.vhost,
            node.tls
        )
    };
    config.broker.unwrap().nodes.iter().map(show).collect()
}

#[test]
fn a_broker_is_named_by_url_or_by_parts() {
    assert_eq!(
        nodes("{url: 'amqps://u:p%40@h/a%2Fb'}", &[]),
        ["u:p@@h:5671 a/b tls=true"]
    );
    assert_eq!(
        nodes(
            "{host: H, port: '1', username: u, password: 0.10, vhost: v, tls: true}",
            &[]
        ),
        ["u:0.10@h:1 v tls=true"]
    );
    assert_eq!(
        nodes("{url: ['amqp://a/', 'amqp://[::1]:2']}", &[]),
        [
            "guest:guest@a:5672 / tls=false",
            "guest:guest@[::1]:2 / tls=false"
        ]
    );
    assert!(nodes("{url: 'local:'}", &[]).is_empty());
}

#[test]
fn variables_override_the_file() {
    assert_eq!(
        nodes(
            "{url: 'local:'}",
            &[("RABBITMQ_HOST", "h"), ("RABBITMQ_USER", "u")]
        ),
        ["u:guest@h:5672 / tls=false"]
    );
    assert_eq!(
        nodes(
            "{url: 'amqps://u:p@a/v'}",
            &[("RABBITMQ_HOST", "b"), ("RABBITMQ_URL", "")]
        ),
        ["u:p@b:5671 v tls=true"]
    );
    assert_eq!(
        nodes("{username: u, tls: true}", &[("RABBITMQ_HOST", "b")]),
        ["u:guest@b:5671 / tls=true"]
    );
    assert_eq!(
        nodes(
            "{host: a, username: u}",
            &[("RABBITMQ_URL", "amqp://b,amqp://c")]
        )
        .len(),
        2
    );

    let variables = [
        ("AVROPUB_PRODUCER_WAIT", "2m"),
        ("AVROPUB_CONSUMER_LATE_ACK", "no"),
        ("AVROPUB_STATE_DIR", "here"),
        ("N", "7"),
    ];
    let config = load(
        "amqp: {broker: {url: 'local:'}}\nproducer: {wait: 1s, send_retries: '${N}'}",
        None,
        &variables,
    )
    .unwrap();
    assert_eq!(
        (config.producer.wait, config.producer.send_retries),
        (Duration::from_secs(120), 7)
    );
    assert!(!config.consumer.late_ack);
    assert_eq!(
        (config.state_dir, config.pipelines_dir),
        ("here".into(), Some("base/pipelines".into()))
    );
}

const SECTIONS: &str = "
default: &default
  enabled: true
  broker_host: elsewhere
  password: ${OF_THE_HOST}
  amqp:
    broker: {host: h, password: '${SECRET}', tls: false, ca_certificate: /none}
    schemas:
      registry_url: http://r/prefix/subjects/
      subjects: {k: {subject: s, version: 1, framing: single-object}}
production: {<<: *default}
quiet: {<<: *default, enabled: false}
test: {enabled: false}
";

#[test]
fn an_environment_picks_its_section() {
    let config = load(SECTIONS, Some("production"), &[("SECRET", "hunter2")]).unwrap();
    assert_eq!(
        config.schemas.registry.as_ref().unwrap().name(),
        "http://r/prefix"
    );
    assert!(!format!("{config:?}").contains("hunter2"));
    assert!(!load(SECTIONS, Some("test"), &[]).unwrap().enabled);
    assert!(!load(SECTIONS, Some("quiet"), &[]).unwrap().enabled);
    assert!(
        load(SECTIONS, None, &[])
            .unwrap_err()
            .to_string()
            .contains("--env")
    );
    assert!(
        load(SECTIONS, Some("uat"), &[])
            .unwrap_err()
            .to_string()
            .contains("production")
    );
    let unstated = SECTIONS.replace(", framing: single-object", "");
    assert!(
        load(&unstated, Some("production"), &[("SECRET", "x")])
            .unwrap_err()
            .to_string()
            .contains("must state framing")
    );
}

#[test]
fn mistakes_name_their_key_and_never_a_secret() {
    for (text, expected) in [
        ("", "amqp.broker: no broker is named"),
        ("amqp: {broker: {exchange: x}}", "no broker is named"),
        (
            "amqp: {broker: {url: 'local:', exchnage: x}}",
            r#"amqp.broker: unknown key "exchnage" (did you mean "exchange"?)"#,
        ),
        ("amqp: {broker: {host: h, password:hunter2}}", "unknown key"),
        (
            "amqp: {broker: 'amqp://u:hunter2@h'}",
            "expected keys and values",
        ),
        ("amqp: {broker: {url: 'amqp://u:1/hunter2@h'}}", "%2F"),
        (
            "amqp: {broker: {url: 'amqp://u:hunter2@h:port'}}",
            "not a URL",
        ),
        ("amqp: {broker: {host: 'u:hunter2@h'}}", "host name alone"),
        ("amqp: {broker: {url: 'amqp://h', tls: true}}", "amqps://"),
        (
            "amqp: {broker: {url: 'amqps://h?verify=verify_none'}}",
            "verify",
        ),
        (
            "amqp: {broker: {host: '${NONE}'}}",
            "amqp.broker.host: the variable NONE is not set",
        ),
        (
            "amqp: {broker: {host: h}, schemas: {subjects: {k: {version: 0}}}}",
            "amqp.schemas.subjects.k.version",
        ),
        (
            "amqp: {broker: {host: h}}\nproducer: {max_in_flight: 0}",
            "producer.max_in_flight",
        ),
        (
            "amqp: {broker: {host: h}}\ninput: {timezone: Mars}",
            "input.timezone",
        ),
    ] {
        let error = load(text, None, &[]).unwrap_err().to_string();
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{text}: {error}"
        );
    }
}
