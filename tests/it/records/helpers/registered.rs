//! Helpers that an application adds to its config.

use avropub::config::{Helper, HelperKind};
use avropub::{Config, Decoder, Encoded, Encoder};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::records::rig::{ANY, Rig, parse};
use crate::support::block_on;

fn config_with_helpers(ty: &str, template: &str) -> (Rig, Config) {
    use HelperKind::{Any, Boolean, List, Number, Text, Time};
    let rig = Rig::field(ty, &json!(template).to_string());
    let mut config = rig.config();
    let repeat = |(text, count): (String, usize)| match count {
        0 => Err("it needs a count above 0".into()),
        13 => panic!("unlucky"),
        _ => Ok(text.repeat(count)),
    };
    let describe = |arguments: Box<RawValue>| Ok(arguments.get().to_owned());
    for helper in [
        Helper::new("repeat", &[Text, Number], Text, repeat),
        Helper::new(
            "describe",
            &[Text, Number, Boolean, Time, List],
            Text,
            describe,
        ),
        Helper::new("amount", &[Any], Number, |value: Value| Ok(value)),
        Helper::new("upper", &[Text], Text, |_: String| Ok("mine")),
    ] {
        config.add_helper(helper).unwrap();
    }
    (rig, config)
}

/// The value of the field, or else the error.
fn outcome(ty: &str, template: &str, record: Value) -> Result<Value, String> {
    let (_rig, config) = config_with_helpers(ty, template);
    let encoder = Encoder::open(config.clone()).map_err(|cause| cause.to_string())?;
    match block_on(encoder.encode("k", &record)).map_err(|cause| cause.to_string())? {
        Encoded::Message(message) => {
            let mut decoder = Decoder::open(&config).unwrap();
            let decoded = block_on(decoder.decode(message.headers(), message.body()));
            Ok(parse(&decoded.unwrap().json)["v"].take())
        }
        Encoded::Invalid(letter) => Err(letter.error),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_registered_helper_gets_its_arguments_in_their_kinds_and_never_null() {
    let record = json!({"n": 2, "comma": "1.234,50", "yes": "Y", "day": "25/08/2026", "z": null});
    for (template, expected) in [
        ("{{repeat 'ab' n}}", json!("abab")),
        ("{{repeat z n}}", json!(null)),
        (
            "{{describe n comma yes day [1]}}",
            json!(r#"["2",1234.50,true,"2026-08-25",[1]]"#),
        ),
        ("{{amount '1.500'}}", json!(1.5)),
        ("{{upper n}}", json!("mine")),
    ] {
        assert_eq!(outcome(ANY, template, record.clone()), Ok(expected));
    }
}

#[test]
fn a_registered_helper_is_checked_and_fails_like_a_built_in_one() {
    for (ty, template, words) in [
        (ANY, "{{repeat s}}", "repeat takes 2 arguments"),
        (ANY, "{{repaet s 1}}", r#"did you mean "repeat""#),
        (
            r#"{"type": "array", "items": "int"}"#,
            "{{amount s}}",
            "the template gives a number",
        ),
        (
            ANY,
            "{{repeat s 0}}",
            "field v (from s): in `repeat`: it needs a count above 0",
        ),
        (ANY, "{{repeat s 13}}", "in `repeat`: it panicked"),
        (ANY, "{{repeat s 1.5}}", "it cannot take this value"),
        (
            ANY,
            "{{amount s}}",
            r#"in `amount`: expected a number, got "x""#,
        ),
    ] {
        let error = outcome(ty, template, json!({"s": "x"})).unwrap_err();
        assert!(error.contains(words), "{template}: {error}");
    }
}

#[test]
fn a_helper_belongs_to_its_config_and_must_be_callable() {
    let (rig, mut config) = config_with_helpers(ANY, "{{repeat s 1}}");
    assert!(Encoder::open(config.clone()).is_ok());
    assert!(Encoder::open(rig.config()).is_err());

    let helper = |name, takes| Helper::new(name, takes, HelperKind::Any, |value: Value| Ok(value));
    assert!(
        config
            .add_helper(helper("two words", &[HelperKind::Any]))
            .is_err()
    );
    assert!(config.add_helper(helper("constant", &[])).is_err());
}
