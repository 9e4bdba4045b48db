//! The helpers for text, regexes, times, JSON and bytes.

use serde_json::json;

use crate::records::rig::{ANY, Rig, file, templates_give};

const RECORD: &str = r#"{"name": "Ada Öberg King", "n": 42, "z": null, "tags": ["vip", 7],
    "code": "TRAC-2-1041", "json": "{\"a\": [1.50]}", "dollar": "$1"}"#;

#[test]
fn text_is_cut_and_joined_by_characters() {
    let cases = [
        ("{{split name ' '}}", r#"["Ada","Öberg","King"]"#),
        ("{{split 'a,,b' ','}}", r#"["a","","b"]"#),
        ("{{split name ''}}", "dead: a separator that is not empty"),
        ("{{last (split name ' ')}}", r#""King""#),
        ("{{last []}}", "null"),
        ("{{slice name 4 6}}|{{slice name 10}}", r#""Öb|King""#),
        ("{{slice name 4 2}}|{{slice name 99}}", r#""|""#),
        ("{{slice name (sub 0 n)}}", "dead: a whole number from 0"),
        ("{{concat code ':' n true}}", r#""TRAC-2-1041:42true""#),
        ("{{concat code z}}", "null"),
        ("{{concat code tags}}", "dead: expected text"),
        (
            "{{pad n 5 '0'}} {{pad 'é' 2 '·'}} {{pad n 1 0}}",
            r#""00042 ·é 42""#,
        ),
        ("{{pad n 5 'ab'}}", "dead: one character"),
        (
            "{{contains name 'Öb'}} {{contains name 'öb'}}",
            r#""true false""#,
        ),
        (
            "{{contains tags 'vip'}} {{contains tags 'v'}}",
            r#""true false""#,
        ),
        (
            "{{starts_with code 'TRAC'}} {{ends_with n 2}}",
            r#""true true""#,
        ),
        ("{{contains z 'a'}}", "false"),
        ("{{starts_with gone 'a'}}", "dead: which a condition reads"),
    ];
    templates_give(ANY, RECORD, &cases);
}

#[test]
fn an_empty_cell_is_null_to_a_helper_that_makes_new_text() {
    for template in [
        "{{concat 'ID-' a}}",
        "{{sha256 a}}",
        "{{pad a 3 '0'}}",
        "{{uuid5 a}}",
    ] {
        let template = json!(template).to_string();
        Rig::field("string", &template).gives("a,b\n,1\n", &["dead: got null"]);
        Rig::field(r#"["null", "string"]"#, &template).gives("a,b\n,1\n", &["null"]);
    }
    Rig::field("string", "'{{replace b 1 a}}'").gives("a,b\n,x1\n", &[r#""x""#]);
    Rig::field("string", "'{{sha256 a}}'").gives("a\n#N/A\n", &["dead: a spreadsheet's error"]);
}

#[test]
fn a_regex_matches_captures_and_replaces() {
    let cases = [
        (
            r"{{matches code '\d{4}$'}} {{matches code '^\\d'}}",
            r#""true false""#,
        ),
        (
            r"{{matches name '\bKing\b'}} {{matches z 'a'}}",
            r#""true false""#,
        ),
        (r#"C:\dir {{capture code "-(\d+)-"}}"#, r#""C:\\dir 2""#),
        ("{{capture code '(x)'}}", "null"),
        ("{{capture code 'T|(x)'}}", "null"),
        (
            r"{{regex_replace code '(\w+)-(?<n>\d)' '$n_$1_x'}}",
            "stop: no group n_",
        ),
        (
            r"{{regex_replace code '(\w+)-(?<n>\d)' '$${n}_$1_x $$ $'}}",
            r#""2_TRAC_x $ $-1041""#,
        ),
        (
            r"{{regex_replace code '(\d)' dollar}}",
            r#""TRAC-$1-$1$1$1$1""#,
        ),
        ("{{regex_replace 'éa' '' '.'}}", r#"".é.a.""#),
    ];
    templates_give(ANY, RECORD, &cases);
}

#[test]
fn no_helper_takes_time_or_memory_without_bound() {
    let record =
        json!({"s": "a".repeat(300_000), "words": "ab ".repeat(30_000), "wide": 1_u64 << 40});
    let cases = [
        ("{{matches s '^(a+)+b'}}", "false"),
        (r"{{len (regex_replace words '\s+' '')}}", "60000"),
        ("{{regex_replace s '.*x|a' ''}}", "dead: times over"),
        ("{{regex_replace s 'a' s}}", "dead: longer than 16 MiB"),
        ("{{pad s wide '0'}}", "dead: longer than 16 MiB"),
        (
            "{{concat s (pad s 16777216 '0')}}",
            "dead: longer than 16 MiB",
        ),
    ];
    templates_give(ANY, &record.to_string(), &cases);
}

#[test]
fn format_time_writes_by_the_zones_clock_or_the_times_own() {
    let record = r#"{"at": "2026-08-25T23:30:00.5Z", "west": "2026-08-25T23:30:00-05:00", "n": 0,
        "day": "2026-08-25", "local": "2026-08-25 23:30", "clock": "09:05", "z": null,
        "never": "9999-12-31T23:59:59Z"}"#;
    let cases = [
        (
            "{{format_time at '%d/%m/%Y %H:%M %Z' zone='Europe/London'}}",
            r#""26/08/2026 00:30 BST""#,
        ),
        (
            "{{format_time at '%F %T%.3f'}}",
            r#""2026-08-25 23:30:00.500""#,
        ),
        ("{{format_time west '%d %H %z'}}", r#""25 23 -0500""#),
        (
            "{{format_time day '%a %d' zone='America/Lima'}}",
            r#""Tue 25""#,
        ),
        ("{{format_time local '%H:%M'}}", r#""23:30""#),
        (
            "{{format_time local '%H' zone='Asia/Tokyo'}}",
            "dead: input.timezone",
        ),
        ("{{format_time local '%z'}}", "dead: all the parts of %z"),
        ("{{format_time clock '%H.%M'}}", r#""09.05""#),
        ("{{format_time clock '%Y'}}", "dead: all the parts of %Y"),
        ("{{format_time never '%Y'}}", r#""9999""#),
        ("{{format_time (time n unit='s') '%Y'}}", r#""1970""#),
        ("{{format_time n '%Y'}}", "dead: the helper `time`"),
        ("{{format_time z '%Y'}}", "null"),
    ];
    templates_give(ANY, record, &cases);
}

#[test]
fn json_is_read_and_written_with_its_digits() {
    let cases = [
        ("{{to_json (parse_json json)}}", r#""{\"a\":[1.50]}""#),
        (
            "{{to_json tags}}{{to_json code}}",
            r#""[\"vip\",7]\"TRAC-2-1041\"""#,
        ),
        ("{{to_json z}}", "null"),
        ("{{parse_json '[1, 2]'}}", "[1,2]"),
        ("{{parse_json name}}", "dead: broken JSON"),
    ];
    templates_give(ANY, RECORD, &cases);
    Rig::field("string", "'{{to_json this}}'").gives("a,b\n1,#REF!\n", &["dead: #REF!"]);
}

#[test]
fn decoded_bytes_are_text_where_only_text_can_stand() {
    let record = r#"{"text": "w6k=", "json": "WzFd", "binary": "/wA=", "hex": "0xff00"}"#;
    let cases = [
        ("{{from_base64 text}}", r#""é""#),
        ("<{{default (from_base64 text) ''}}>", r#""<é>""#),
        ("{{parse_json (from_base64 json)}}", "[1]"),
        ("{{eq (from_base64 text) 'é'}}", "true"),
        ("{{eq (from_base64 binary) (from_hex hex)}}", "true"),
        (
            "{{eq (from_base64 binary) hex}}",
            "dead: bytes to compare with bytes",
        ),
        ("{{len (from_base64 text)}}", "2"),
        ("{{from_base64 binary}}", "dead: expected UTF-8 text"),
        ("{{from_hex text}}", "dead: expected hex"),
    ];
    templates_give(ANY, record, &cases);
    let routed = Rig::field("int", "1").set(
        "amqp.schemas.subjects.k.routing_key",
        "'{{from_base64 text}}'",
    );
    assert_eq!(routed.messages(record)[0].topic(), "é");
    Rig::field(r#"["string", "bytes"]"#, "'{{from_base64 binary}}'")
        .reads(file(record), &[r#"{"$base64":"/wA="}"#]);
}
