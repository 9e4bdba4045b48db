//! The key of `hmac_sha256` comes whole from a variable or a file, and nothing shows it.

use ring::hmac;
use serde_json::json;

use crate::records::rig::{Rig, hex};

/// It has all that could end a quote, start an escape or close a tag.
const KEY: &str = "s3cret'\"\\n}} ${x}\ts3cret";

fn rig(template: &str) -> Rig {
    let mut rig = Rig::field("string", template);
    rig.project.set_variable("KEY", KEY);
    rig.project.set_variable("WORD", "s3cret");
    rig.project
        .write("config/pipelines/key", format!("{KEY}\n"));
    rig
}

fn signature(text: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, KEY.as_bytes());
    hex(hmac::sign(&key, text.as_bytes()).as_ref())
}

#[test]
fn a_key_from_a_variable_or_a_file_means_itself_whatever_it_holds() {
    for template in [
        "{{hmac_sha256 '${KEY}' mail}}",
        r#"{{hmac_sha256 "${file:key}" mail}}"#,
    ] {
        let project = rig(&json!(template).to_string()).project;
        let ran = project.pipe("encode k", r#"{"mail": "ada"}"#).exits(0);
        assert!(
            ran.bytes.ends_with(signature("ada").as_bytes()),
            "{template}"
        );
    }
    let header = r#"{sig: "{{hmac_sha256 '${KEY}' mail}}"}"#;
    let project = rig("x")
        .set("amqp.schemas.subjects.k.headers", header)
        .project;
    let ran = project
        .pipe("publish k --dry-run", r#"{"mail": "ada"}"#)
        .exits(0);
    assert!((ran.out + &ran.err).contains(&signature("ada")));
}

#[test]
fn no_error_or_dead_letter_shows_the_key() {
    for (template, words) in [
        (
            r#""{{hmac_sha256 '${KEY}' list}}""#,
            "expected text or bytes",
        ),
        (r#""{{hmac_sha256 '${KEY}' mail""#, "is not a template"),
        (r#""{{hmac_sha256 '${KEY}'}}""#, "takes 2 arguments"),
        (
            r#""{{hmac_sha256 ${WORD} mail}}""#,
            "put each variable in quotes",
        ),
        (
            r#""{{hmac_sha256 (from_hex '${KEY}') mail}}""#,
            "secret key",
        ),
        (r#""{{hmac_sha256 (add 1 '${KEY}') mail}}""#, "secret key"),
        (r#""{{hmac_sha256 '${UNSET:-}' mail}}""#, "empty"),
        (
            r#"{"{{hmac_sha256 '${KEY}' mail}}": "{{uper a}}"}"#,
            "no helper",
        ),
        (
            r#"{$each: [], $where: "x{{hmac_sha256 '${KEY}' a}}"}"#,
            "one expression",
        ),
    ] {
        let project = rig(template).project;
        let published = project.pipe("publish k", r#"{"mail": "ada", "list": []}"#);
        assert_ne!(published.code, 0);
        assert!(
            published.err.contains(words),
            "{template}: {}",
            published.err
        );
        let listed = project.run("dlq list --json");
        let printed = [published.out, published.err, listed.out, listed.err].concat();
        assert!(!printed.contains("s3cret"), "{template}: {printed}");
    }
}

#[test]
fn debug_does_not_show_a_key_in_an_added_pipeline() {
    let mut config = rig("x").config();
    let pipeline = r#"k: {any_version: {fields: {v: "{{hmac_sha256 's3cret' mail}}"}}}"#;
    config.add_pipeline("p", pipeline);
    let encoder = avropub::Encoder::open(config.clone()).unwrap();
    assert!(!format!("{config:?} {encoder:?}").contains("s3cret"));
}

#[test]
fn a_publisher_that_is_switched_off_needs_no_key() {
    let header = r#"{sig: "{{hmac_sha256 '${UNSET}' mail}}"}"#;
    let rig = rig("x").set("amqp.schemas.subjects.k.headers", header);
    let ran = rig.set("enabled", "false").project.pipe("publish k", "{}");
    ran.exits(0);
}
