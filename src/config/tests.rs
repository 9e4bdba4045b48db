//! Tests of whole configs, loaded from text with variables of the test's own.

use std::time::Duration;

use super::*;
use crate::model::binding::Binding;
use crate::model::message::Header;
use crate::value::DateOrder;

fn load(text: &str, environment: Option<&str>, variables: &[(&str, &str)]) -> Result<Config> {
    let lookup = |name: &str| {
        variables
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| (*value).to_owned())
    };
    Config::from_text(
        super::load::Purpose::Use,
        text,
        Path::new("base/avropub.yml"),
        super::FilesRead::default(),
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
            node.password.expose(),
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
    assert_eq!(config.producer.wait, Duration::from_secs(120));
    assert_eq!(config.producer.send_retries, 7);
    assert!(!config.consumer.late_ack);
    assert_eq!(config.state_dir, Path::new("here"));
    assert_eq!(config.pipelines_dir(), Some(Path::new("base/pipelines")));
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

/// Loads some sections beside a broker that is the local bus.
fn load_sections(text: &str, variables: &[(&str, &str)]) -> Result<Config> {
    load(
        &format!("amqp: {{broker: {{url: 'local:'}}}}\n{text}"),
        None,
        variables,
    )
}

#[test]
fn text_from_a_variable_fits_any_type_and_an_empty_one_gives_the_default() {
    let text = "
producer: {send_retries: '${COUNT}', rate: '${RATE}', wait: '${TIME}', max_in_flight: '${EMPTY}'}
consumer: {late_ack: '${FLAG}', retries: }
circuit_breaker: {failure_threshold: 4.0, recovery_timeout: 1.5}
input: {date_order: Day First, null_values: [0.10, '']}
server: {hosts: [Lab-3, '${EMPTY}'], token: 1.50}";
    let variables = [
        ("COUNT", " 1_000 "),
        ("RATE", "2.5"),
        ("TIME", "2m 30s"),
        ("FLAG", "Off"),
        ("EMPTY", ""),
    ];
    let config = load_sections(text, &variables).unwrap();
    assert_eq!(config.producer.send_retries, 1000);
    assert_eq!(config.producer.rate, Some(2.5));
    assert_eq!(config.producer.wait, Duration::from_secs(150));
    assert_eq!(config.producer.max_in_flight, 2000);
    assert!(!config.consumer.late_ack);
    assert_eq!(config.consumer.retries, 3);
    assert_eq!(config.circuit_breaker.failure_threshold, 4);
    assert_eq!(config.circuit_breaker.recovery_timeout.as_millis(), 1500);
    assert_eq!(config.input.date_order, Some(DateOrder::DayFirst));
    assert_eq!(config.input.null_values.unwrap(), ["0.10", ""]);
    assert_eq!(config.server.hosts, ["lab-3"]);
    assert_eq!(config.server.tokens[0].secret.expose(), "1.50");
}

#[test]
fn an_override_is_named_in_its_error_and_null_restores_the_default() {
    let text = "producer: {rate: 5}";
    let config = load_sections(text, &[("AVROPUB_PRODUCER_RATE", "null")]).unwrap();
    assert_eq!(config.producer.rate, None);
    let error = load_sections(text, &[("AVROPUB_PRODUCER_RATE", "fast")]).unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"AVROPUB_PRODUCER_RATE: expected messages a second, above 0, got "fast""#
    );
}

#[test]
fn a_port_variable_is_checked_only_where_there_is_a_node() {
    let variables = [("RABBITMQ_PORT", "tcp://rabbitmq:5672")];
    assert!(nodes("{url: 'local:'}", &variables).is_empty());
    let error = load("amqp: {broker: {host: h}}", None, &variables).unwrap_err();
    assert!(error.to_string().starts_with("RABBITMQ_PORT: expected"));
}

#[test]
fn a_comma_in_a_password_does_not_split_a_list_of_urls() {
    assert_eq!(
        nodes("{url: 'amqp://u:a,amqp1@h, amqp://u:b@i'}", &[]),
        ["u:a,amqp1@h:5672 / tls=false", "u:b@i:5672 / tls=false"]
    );
}

#[test]
fn a_stream_has_a_wider_window_unless_one_is_given() {
    let stream = "amqp: {broker: {url: 'rabbitmq-stream://h?stream=s'}}";
    let window = |variables| {
        load(stream, None, variables)
            .unwrap()
            .producer
            .max_in_flight
    };
    assert_eq!(window(&[]), 10_000);
    assert_eq!(window(&[("AVROPUB_PRODUCER_MAX_IN_FLIGHT", "2000")]), 2000);
}

#[test]
fn tables_keep_their_types_and_an_empty_exchange_is_the_default_one() {
    let text = "
amqp:
  broker: {host: h, exchange: lab}
  schemas: {subjects: {own: {exchange: ''}, shared: {exchange: }}}
  queues:
    q: {type: Classic, bind: {headers: {a: 1, b: '1', c: 1.5, d: true}}}";
    let config = load(text, None, &[]).unwrap();
    assert_eq!(config.exchange_of("own"), "");
    assert_eq!(config.exchange_of("shared"), "lab");
    assert_eq!(config.queues[0].kind, QueueKind::Classic);
    let [Binding::Headers(headers)] = &config.queues[0].bindings[..] else {
        panic!("expected one binding by headers");
    };
    assert_eq!(headers["a"], Header::Int(1));
    assert_eq!(headers["b"], Header::Text("1".into()));
    assert_eq!(headers["c"], Header::Float(1.5));
    assert_eq!(headers["d"], Header::Bool(true));
}

#[test]
fn an_error_gives_the_whole_path_and_what_was_expected() {
    for (section, expected) in [
        (
            "amqp: {queues: {q: {type: lazy}}}",
            r#"amqp.queues.q.type: expected classic, quorum or stream, got "lazy""#,
        ),
        (
            "amqp: {queues: {q: {bind: [{topic: a}, {topik: b}]}}}",
            r#"amqp.queues.q.bind[1]: unknown key "topik" (did you mean "topic"?)"#,
        ),
        (
            "amqp: {queues: {q: {bind: {topic: a, headers: {}}}}}",
            "amqp.queues.q.bind: expected either headers or topic",
        ),
        (
            "amqp: {queues: {q: {bind: {topic: #\n}}}}",
            "amqp.queues.q.bind.topic: expected text, got nothing; put it in quotes, \
             as in \"NULL\" or \"#\", which YAML otherwise reads as null or as a comment",
        ),
        (
            "amqp: {queues: {q: {arguments: {a: [1]}}}}",
            "amqp.queues.q.arguments.a: expected text, a number, true or false, got a list",
        ),
        (
            "amqp: {schemas: {token: [hunter2]}}",
            "amqp.schemas.token: expected text, got a list",
        ),
        (
            "amqp: {broker: {url: ['amqp://a', 'http://u:hunter2@b']}}",
            "amqp.broker.url[1]: expected local:, amqp(s)://host or rabbitmq-stream(+tls)://host",
        ),
        (
            "server: {token: hunter 2}",
            "server.token: expected ASCII letters, digits and punctuation, with no space",
        ),
        (
            "server: {hold_after: 0s}",
            r#"server.hold_after: expected a time above zero, got "0s""#,
        ),
        (
            "consumer: {max_in_flight: -1}",
            r#"consumer.max_in_flight: expected a whole number from 1 to 65535, got "-1""#,
        ),
        (
            "circuit_breaker: {recovery_time: 1}",
            r#"circuit_breaker: unknown key "recovery_time" (did you mean "recovery_timeout"?)"#,
        ),
    ] {
        let text = format!("test: {{enabled: false, {section}}}");
        let error = load(&text, Some("test"), &[]).unwrap_err();
        assert_eq!(error.to_string(), format!("test.{expected}"));
    }
}
