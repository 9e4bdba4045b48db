//! Schemas as Java reads them and registries serve them.

use avropub::model::Message;
use avropub::{Decoder, Encoded, Encoder};
use serde_json::{Value, json};

use crate::support::{Project, block_on};

fn project(schema: impl ToString) -> Project {
    Project::custom(&schema.to_string(), r#"fields: "{{this}}""#)
}

/// A record whose one field is `v`, with these attributes.
fn with_field(mut field: Value) -> Project {
    field["name"] = "v".into();
    project(json!({"type": "record", "name": "R", "fields": [field]}))
}

/// The message, or why there is none.
fn encode(project: &Project, record: Value) -> Result<Message, String> {
    match block_on(
        Encoder::open(project.config())
            .unwrap()
            .encode("k", &record),
    ) {
        Ok(Encoded::Message(message)) => Ok(message),
        Ok(Encoded::Invalid(letter)) => Err(letter.to_string()),
        Ok(Encoded::Skipped(skip)) => panic!("{}", skip.reason()),
        Err(cause) => Err(cause.to_string()),
    }
}

fn datum(project: &Project, record: Value) -> Result<String, String> {
    encode(project, record).map(|message| {
        message.body()[5..]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    })
}

fn decode(project: &Project, message: &Message) -> Value {
    let decoded = block_on(
        Decoder::open(&project.config())
            .unwrap()
            .decode(message.headers(), message.body()),
    );
    serde_json::from_str(&decoded.unwrap().json).unwrap()
}

/// The fingerprints are from Java's `SchemaNormalization` (Avro 1.8.2, with names not validated).
#[test]
fn names_outside_the_specification_round_trip_and_keep_javas_fingerprints() {
    for (schema, record, fingerprint) in [
        (
            json!({"type": "record", "name": "Value", "namespace": "shop-eu.public.orders",
                "fields": [{"name": "größe", "type": "int"}]}),
            json!({"größe": 1}),
            0xa6af1301df7a992e_u64,
        ),
        (
            json!({"type": "error", "name": "Oops", "fields": [{"name": "n", "type": "int"}]}),
            json!({"n": 1}),
            0xb35c9753e265b70b,
        ),
        (
            json!({"type": "record", "name": "a.R", "fields": [
                {"name": "x", "type": {"type": "fixed", "name": "F", "namespace": "", "size": 1}},
                {"name": "y", "type": "F"}]}),
            json!({"x": "x", "y": "y"}),
            0x7f7368a03ee57ab8,
        ),
        (
            json!({"type": "enum", "name": "1st.2", "symbols": ["N/A", "", "a\"b", "_hex_41", "A"]}),
            json!("a\"b"),
            0xf5908b4039c56da1,
        ),
        (
            json!({"type": "record", "name": "R", "namespace": "a..b.",
                "fields": [{"name": "a.b c", "type": ["null", "R"]}]}),
            json!({"a.b c": {"a.b c": null}}),
            0xe74e885d7e58887a,
        ),
    ] {
        let project = project(&schema);
        project.configure("amqp.schemas.subjects.k.framing", "single-object");
        let message = encode(&project, record.clone()).unwrap();
        assert_eq!(message.body()[2..10], fingerprint.to_le_bytes(), "{schema}");
        assert_eq!(decode(&project, &message), record);
    }
}

#[test]
fn comments_repeated_keys_and_attributes_of_any_kind_are_read() {
    let schema = r#"/* A "notice". */
        {"type": "record", "name": "R", // the only "one"
         "doc": "see http://example.org/* \" //", "doc": 7, "namespace": null, "aliases": ["my-db.R", ""],
         "fields": [{"name": "n", "aliases": ["a b"], "doc": ["x"], "x-limit": 1e999,
                     "type": {"type": "int", "logicalType": 5}}]} // the end"#;
    assert_eq!(datum(&project(schema), json!({"n": 1})).unwrap(), "02");
}

#[test]
fn a_name_may_be_used_before_its_definition_and_the_enclosing_namespace_comes_first() {
    let symbols = |name, namespace, symbols| json!({"type": "enum", "name": name, "namespace": namespace, "symbols": symbols});
    let schema = json!({"type": "record", "name": "lab.R", "fields": [
        {"name": "early", "type": "Later"},
        {"name": "later", "type": symbols("Later", "lab", ["x", "y"])},
        {"name": "outer", "type": symbols("E", "", ["x", "y"])},
        {"name": "inner", "type": symbols("E", "lab", ["y", "x"])},
        {"name": "again", "type": {"type": "E"}}]});
    let record = json!({"early": "y", "later": "y", "outer": "y", "inner": "y", "again": "y"});
    assert_eq!(datum(&project(schema), record).unwrap(), "0202020000");
}

#[test]
fn an_alias_of_any_spelling_resolves() {
    let project = project(
        json!({"type": "record", "name": "my-db.Old-Row", "fields": [{"name": "a b", "type": "int"}]}),
    );
    let renamed = json!({"type": "record", "name": "Row", "aliases": ["my-db.Old-Row"],
        "fields": [{"name": "n", "aliases": ["a b"], "type": "long"}]});
    project.write("schemas/s/2.avsc", renamed.to_string());
    let message = encode(&project, json!({"a b": 7})).unwrap();
    let mut decoder = Decoder::open(&project.config())
        .unwrap()
        .reader_version(Some(avropub::config::Version::Number(2)));
    assert_eq!(
        block_on(decoder.decode(message.headers(), message.body()))
            .unwrap()
            .json,
        r#"{"n":7}"#
    );
}

#[test]
fn a_schema_that_is_not_valid_is_refused_in_its_own_words() {
    let fixed = |size| json!({"type": "fixed", "name": "F", "size": size});
    let record = |fields| json!({"type": "record", "name": "lab.R", "fields": fields}).to_string();
    for (schema, expected) in [
        (
            record(json!([{"name": "é", "type": "int"}, {"name": "é", "type": "int"}])),
            r#"two fields named "é""#,
        ),
        (
            record(json!([{"name": "a", "type": fixed(1)}, {"name": "b", "type": fixed(2)}])),
            "F is defined twice",
        ),
        (
            record(json!([{"name": "a", "type": "strng"}])),
            r#"did you mean "string"?"#,
        ),
        (
            record(json!([{"name": "a"}])),
            r#"the field a of lab.R has no "type""#,
        ),
        ("{\"type\":\u{a0}\"int\"}".to_owned(), "no-break space"),
        ("{“type”: “int”}".to_owned(), "straight double quotes"),
        ("```json\n\"int\"\n```".to_owned(), "Markdown"),
        (r#"["int", "int"]"#.to_owned(), "not valid Avro"),
        (
            "/* one\n two */ {\"type\": /* never closed".to_owned(),
            "line 2",
        ),
    ] {
        let error = datum(&project(&schema), json!({})).unwrap_err();
        assert!(error.contains(expected), "{schema}: {error}");
    }
}

#[test]
fn defaults_are_read_as_java_reads_them() {
    for (ty, default, expected) in [
        (r#""double""#, r#""0.0""#, "0000000000000000"),
        (r#""float""#, r#"" 1.5f""#, "0000c03f"),
        (r#""double""#, r#""-Infinity""#, "000000000000f0ff"),
        (r#""double""#, "1.7976931348623157E308", "ffffffffffffef7f"),
        (r#""long""#, "1.0", "02"),
        (r#""int""#, "1.5e1", "1e"),
        (r#""long""#, "9007199254740993.0", "8280808080808020"),
        (r#"["double", "string"]"#, r#""0""#, "020230"),
        (r#"["long", "float"]"#, "1.0", "020000803f"),
        (r#"["null", "float"]"#, r#""1""#, "020000803f"),
        (
            r#"{"type": "bytes", "logicalType": "decimal", "precision": 4}"#,
            r#""\u0004Ò""#,
            "0404d2",
        ),
    ] {
        let field = format!(r#"{{"name": "v", "type": {ty}, "default": {default}}}"#);
        let project = project(format!(
            r#"{{"type": "record", "name": "R", "fields": [{field}]}}"#
        ));
        assert_eq!(
            datum(&project, json!({})).as_deref(),
            Ok(expected),
            "{field}"
        );
    }
}

#[test]
fn an_unusable_default_is_named_when_it_is_needed_and_by_check() {
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2});
    for (ty, default) in [
        (json!("string"), json!(null)),
        (json!("int"), json!(1.5)),
        (json!("int"), json!("5")),
        (json!("float"), json!(1e39)),
        (decimal, json!("0.00")),
    ] {
        let project = with_field(json!({"type": ty, "default": default}));
        let error = datum(&project, json!({})).unwrap_err();
        assert!(
            error.contains(&format!("its default {default} is unusable")),
            "{error}"
        );
        assert!(datum(&project, json!({"v": "1"})).is_ok());
    }
    let project = with_field(json!({"type": "string", "default": null}));
    assert!(
        project
            .run("check")
            .exits(0)
            .out
            .contains("R.v is required: its default null is unusable")
    );
    project.write("config/pipelines/p.yml", "k: {any_version: {fields: {}}}");
    assert!(
        project
            .run("check")
            .exits(2)
            .out
            .contains("its default null is unusable")
    );
}

#[test]
fn bytes_that_were_meant_as_a_decimal_take_neither_a_number_nor_its_text() {
    for field in [
        json!({"type": {"type": "bytes", "logicalType": "decimal", "precision": 64, "scale": 127}}),
        json!({"type": {"type": "bytes", "logicalType": "decimal", "precision": "9", "scale": "2"}}),
        json!({"type": {"type": "bytes", "logicalType": "decimal"}}),
        json!({"type": {"type": "bytes", "logicalType": "Decimal", "precision": 9}}),
        json!({"type": {"type": "bytes", "connect.name": "org.apache.kafka.connect.data.Decimal"}}),
        json!({"type": {"type": "fixed", "name": "F", "size": 4, "precision": 9, "scale": 2}}),
        json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}),
        json!({"type": ["null", "bytes"], "logicalType": "decimal", "precision": 9, "scale": 2}),
        json!({"type": {"type": ["null", "bytes"], "logicalType": "decimal", "precision": 9, "scale": 2}}),
    ] {
        let project = with_field(field.clone());
        for value in [json!(12.5), json!("12.5")] {
            let error = datum(&project, json!({"v": value})).unwrap_err();
            assert!(error.contains("decimal is not valid"), "{field}: {error}");
        }
        let spelled = json!({"v": {"$base64": "MTIzNA=="}});
        assert_eq!(
            decode(&project, &encode(&project, spelled.clone()).unwrap()),
            spelled
        );
    }
}

#[test]
fn a_top_level_decimal_has_no_length_in_confluent_framing() {
    let project =
        project(json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}));
    let message = encode(&project, json!(12.34)).unwrap();
    assert_eq!(message.body()[5..], [0x04, 0xd2]);
    assert_eq!(
        decode(&project, &message).to_string().trim_matches('"'),
        "12.34"
    );

    project.configure("amqp.schemas.subjects.k.framing", "single-object");
    assert_eq!(
        encode(&project, json!(12.34)).unwrap().body()[10..],
        [0x04, 0x04, 0xd2]
    );
}

#[test]
fn init_writes_a_working_starter_for_names_outside_the_specification() {
    for names in [
        ["größe", "unit price", "1st", "a-b.c"],
        ["a]b", "$x", "a: b", "c"],
    ] {
        let mut fields = names
            .map(|name| json!({"name": name, "type": "int"}))
            .to_vec();
        fields.push(json!({"name": "price", "type": "bytes", "logicalType": "decimal"}));
        let project = Project::empty();
        project.write(
            "odd.avsc",
            json!({"type": "record", "name": "my-db.R", "fields": fields}).to_string(),
        );
        project.run("init --schema odd.avsc").exits(0);
        project.run("test").exits(0);
    }
}
