//! What each of PostgreSQL's types gives.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::{
    DECIMAL, LOCAL_TIMESTAMP, LONG_MAP, LONG_TIMESTAMP, STRINGS, TIME, UUID, column_gives, query,
};
use crate::records::rig::{ANY, DATE, Rig, record};
use crate::support::database::Database;

/// Each case is an Avro type, an expression and its outcome.
#[track_caller]
fn expressions_give(database: &Database, cases: &[(&str, &str, &str)]) {
    for (ty, expression, expected) in cases {
        column_gives(
            database,
            ty,
            &format!("SELECT {expression} AS v"),
            &[expected],
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn numbers_keep_every_digit() {
    let large = "123456789012345678901234567890123456789012345.6789";
    expressions_give(
        &Database::postgres(),
        &[
            ("long", "9007199254740993::int8", "9007199254740993"),
            (
                "long",
                "(-9223372036854775808)::int8",
                "-9223372036854775808",
            ),
            ("int", "(-32768)::int2", "-32768"),
            ("int", "2147483648::int8", "dead: 2147483648"),
            (DECIMAL, large, &format!("\"{large}\"")),
            (DECIMAL, "0.00001", "dead: 0.00001"),
            (DECIMAL, "'NaN'::numeric", "dead: NaN"),
            ("double", "0.1::float4", "0.1"),
            ("float", "16777216::float4", "16777216.0"),
            ("double", "0.1::float8 + 0.2::float8", "0.30000000000000004"),
            ("double", "'NaN'::float8", r#""NaN""#),
            ("float", "'-Infinity'::float4", r#""-Infinity""#),
            ("double", "'Infinity'::numeric", r#""Infinity""#),
            ("long", "'Infinity'::float8", "dead: Infinity"),
            ("boolean", "false", "false"),
        ],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_numeric_has_the_digits_that_the_server_prints() {
    let number = ("-?[0-9]{0,30}[0-9]\\.0{0,12}[0-9]{0,30}", -20..20);
    let number = number.prop_map(|(digits, exponent)| format!("('{digits}e{exponent}'::numeric)"));
    let numbers = proptest::collection::vec(number, 500);
    let mut numbers = numbers
        .new_tree(&mut TestRunner::deterministic())
        .unwrap()
        .current();
    numbers.extend(["(0)", "(0.000)", "(10000)", "(1e40)", "(-0.0001)"].map(String::from));
    let sql = format!(
        "SELECT v FROM (VALUES {}) AS numbers (v)",
        numbers.join(",")
    );
    let database = Database::postgres();
    let printed = database.sql(&sql);
    let quoted: Vec<String> = printed.lines().map(|line| format!("\"{line}\"")).collect();
    let expected: Vec<&str> = quoted.iter().map(String::as_str).collect();
    assert_eq!(expected.len(), 505);
    column_gives(&database, "string", &sql, &expected);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn text_is_never_taken_for_null_or_for_another_kind() {
    let database = Database::postgres();
    let sql =
        r"SELECT unnest(ARRAY['', NULL, 'NULL', '\N', '007', '[1]', E'a\tb\r\n\\ 試料']) AS v";
    let expected = [
        r#""""#,
        "null",
        r#""NULL""#,
        r#""\\N""#,
        r#""007""#,
        r#""[1]""#,
        r#""a\tb\r\n\\ 試料""#,
    ];
    column_gives(&database, ANY, sql, &expected);
    let uuid = "5d1c7b0e-8a34-4f6b-9c12-3e7a90b4d5f1";
    expressions_give(
        &database,
        &[
            (UUID, &format!("'{uuid}'::uuid"), &format!("\"{uuid}\"")),
            (r#"["null", "bytes"]"#, "''::bytea", r#""""#),
        ],
    );
    Rig::field("bytes", "'{{v}}'")
        .set("input.bytes", "hex")
        .reads(
            query(&database, r"SELECT '\x00ff0a'::bytea AS v"),
            &[r#"{"$base64":"AP8K"}"#],
        );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn times_keep_their_zone_or_their_lack_of_one() {
    let database = Database::postgres();
    database.sql(&format!(
        "ALTER DATABASE {} SET timezone = 'Asia/Tokyo'",
        database.name
    ));
    let instant = "'2026-08-25 12:29:30.123456+01'::timestamptz";
    let wall_clock = "'1969-12-31 23:59:59.999999'::timestamp";
    let duration = r#"{"type": "fixed", "name": "D", "size": 12, "logicalType": "duration"}"#;
    expressions_give(
        &database,
        &[
            (LONG_TIMESTAMP, instant, r#""2026-08-25T11:29:30.123456Z""#),
            (
                LOCAL_TIMESTAMP,
                instant,
                "dead: 2026-08-25T11:29:30.123456Z",
            ),
            (
                LOCAL_TIMESTAMP,
                wall_clock,
                r#""1969-12-31T23:59:59.999999""#,
            ),
            (LONG_TIMESTAMP, wall_clock, "dead: input.timezone"),
            (LONG_TIMESTAMP, "'infinity'::timestamptz", "dead: infinite"),
            (
                LONG_TIMESTAMP,
                "'12345-01-01 00:00Z'::timestamptz",
                r#""+012345-01-01T00:00:00Z""#,
            ),
            (DATE, "'0003-04-05'::date", r#""0003-04-05""#),
            (DATE, "'0044-03-15 BC'::date", r#""-000043-03-15""#),
            (DATE, "'-infinity'::date", "dead: infinite"),
            (TIME, "'23:59:59.999999'::time", r#""23:59:59.999999""#),
            (TIME, "'24:00'::time", "dead: 24:00:00"),
            ("string", "'09:30+05:30'::timetz", r#""09:30:00+05:30""#),
            (TIME, "'09:30+05:30'::timetz", "dead: 09:30"),
            (
                duration,
                "'1 year 3 days 1.5 s'::interval",
                r#"{"months":12,"days":3,"millis":1500}"#,
            ),
            (duration, "'0.0005 s'::interval", "dead: 0.500"),
        ],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn arrays_documents_and_a_users_own_types_keep_their_shape() {
    let database = Database::postgres();
    database.sql(
        "CREATE EXTENSION hstore; CREATE EXTENSION citext;
         CREATE TYPE mood AS ENUM ('calm', 'cross');
         CREATE DOMAIN amount AS numeric(8, 4); CREATE DOMAIN price AS amount;
         CREATE TYPE item AS (price price, moods mood[], note text)",
    );
    let mood = r#"{"type": "enum", "name": "Mood", "symbols": ["cross", "calm"]}"#;
    let grid = r#"{"type": "array", "items": {"type": "array", "items": "long"}}"#;
    let line = record(
        "Line",
        &[("price", DECIMAL), ("moods", STRINGS), ("note", ANY)],
    );
    let texts = r#"{"type": "map", "values": ["null", "string"]}"#;
    expressions_give(
        &database,
        &[
            (mood, "'calm'::mood", r#""calm""#),
            (DECIMAL, "1.5::price", r#""1.5000""#),
            ("string", "'Oak'::citext", r#""Oak""#),
            (
                STRINGS,
                "ARRAY['a,b', NULL, 'NULL', '']",
                r#"["a,b",null,"NULL",""]"#,
            ),
            (STRINGS, "'{}'::text[]", "[]"),
            (STRINGS, "ARRAY[2::price]", r#"["2.0000"]"#),
            (
                grid,
                "'[0:1][5:7]={{1,2,3},{4,5,6}}'::int[]",
                "[[1,2,3],[4,5,6]]",
            ),
            (
                &line,
                "(2, '{calm}', NULL)::item",
                r#"{"price":"2.0000","moods":["calm"],"note":null}"#,
            ),
            (texts, "'a=>1, b=>NULL'::hstore", r#"{"a":"1","b":null}"#),
            (
                LONG_MAP,
                r#"'{"a": 9007199254740993}'::jsonb"#,
                r#"{"a":9007199254740993}"#,
            ),
            (LONG_MAP, "E'{\"a\":\\n1}'::json", r#"{"a":1}"#),
            (LONG_MAP, r#"'{"a": 1, "a": 2}'::json"#, "dead: JSON"),
            (ANY, r#"'"12"'::jsonb"#, r#""12""#),
        ],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_column_that_cannot_be_read_is_named_with_a_cast_that_works() {
    let database = Database::postgres();
    let table = r#"(SELECT 1 AS v, '::1'::inet AS "Host", 2::money AS cost, (1, 2) AS pair,
        ARRAY[point(1, 2)] AS points) AS t"#;
    let casts = [
        r#""Host"::text"#,
        "cost::numeric",
        "to_jsonb(pair)",
        "to_jsonb(points)",
    ];
    let rig = Rig::field("long", "'{{v}}'");
    let outcomes = rig.outcomes(query(&database, &format!("SELECT * FROM {table}")));
    let [refusal] = &outcomes[..] else {
        panic!("{outcomes:?}");
    };
    assert!(
        refusal.contains(r#"column "Host" has the type inet"#),
        "{refusal}"
    );
    for cast in casts {
        assert!(refusal.contains(&format!("select {cast}")), "{refusal}");
    }
    let mended = format!("SELECT v, {} FROM {table}", casts.join(", "));
    rig.reads(query(&database, &mended), &["1"]);
}
