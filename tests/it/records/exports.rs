//! One table of awkward values, exported from a real PostgreSQL and a real MariaDB in each of their
//! formats. Each export gives the table's values, or is refused before any message.

use std::io::Cursor;

use avropub::Input;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::rig::{Rig, datum, file, hex, parse};
use crate::support::database::Database;

const NOTES: [Option<&str>; 31] = [
    Some("plain"),
    Some(""),
    None,
    Some("NULL"),
    Some("\\N"),
    Some("NA"),
    Some("  padded  "),
    Some("Smith, J; a|b"),
    Some("two\nlines"),
    Some("two\r\nlines"),
    Some("tab\tbed"),
    Some("form\x0cfeed\x0bup\x08back"),
    Some("C:\\temp\\new"),
    Some("C:\\data\\"),
    Some("\\xdeadbeef"),
    Some("\"big"),
    Some("5\""),
    Some("\"quoted\""),
    Some("\"\""),
    Some("say \"hi\" twice"),
    Some("it's"),
    Some("---"),
    Some("wrapped +"),
    Some("007"),
    Some("1.500"),
    Some("12E3"),
    Some("{a,b}"),
    Some("[1]"),
    Some("<b>&amp;</b>"),
    Some("Müller 試料 🧪"),
    Some("last"),
];

struct Row {
    id: usize,
    note: Option<&'static str>,
    amount: Option<&'static str>,
    data: Option<&'static [u8]>,
    is_done: bool,
}

const MADE_AT: &str = "2026-08-25 12:29:30.123456";

fn rows() -> Vec<Row> {
    let amounts = [Some("13.258"), None, Some("-1.500"), Some("123.450")];
    let data: [Option<&[u8]>; 5] = [
        Some(b"abc"),
        Some(b""),
        None,
        Some(b"\0\t\n\\"),
        Some("é".as_bytes()),
    ];
    let row = |(id, note)| Row {
        id,
        note,
        amount: amounts[id % 4],
        data: data[id % 5],
        is_done: id % 2 == 0,
    };
    NOTES.into_iter().enumerate().map(row).collect()
}

impl Row {
    /// `bytes` and `text` make the SQL for a value from its hex.
    fn sql(&self, bytes: fn(&str) -> String, text: fn(&str) -> String) -> String {
        let note = self
            .note
            .map_or("NULL".to_owned(), |note| text(&hex(note.as_bytes())));
        let data = self
            .data
            .map_or("NULL".to_owned(), |data| bytes(&hex(data)));
        format!(
            "({}, {note}, {}, {data}, '{MADE_AT}', {})",
            self.id,
            self.amount.unwrap_or("NULL"),
            self.is_done
        )
    }

    fn json(&self) -> Value {
        json!({
            "id": self.id, "note": self.note, "amount": self.amount.map(|amount| json!({"$decimal": amount})), "made_at": MADE_AT, "is_done": self.is_done,
            "data": self.data.map(|data| json!({"$base64": BASE64_STANDARD.encode(data)})),
        })
    }
}

fn whole_rows() -> Rig {
    let fields = [
        ("id", "int"),
        ("note", r#"["null", "string"]"#),
        (
            "amount",
            r#"["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3}]"#,
        ),
        ("data", r#"["null", "bytes"]"#),
        (
            "made_at",
            r#"{"type": "long", "logicalType": "timestamp-micros"}"#,
        ),
        ("is_done", "boolean"),
    ];
    Rig::through(&fields).set("input.timezone", "UTC")
}

/// Asserts that the export gives the same datums as the rows do in JSON, as a file and as a pipe.
#[track_caller]
fn gives_rows(rig: &Rig, export: &[u8], rows: &[Row]) {
    let records: String = rows.iter().map(|row| format!("{}\n", row.json())).collect();
    let expected = rig.outcomes(file(&records));
    assert_eq!(parse(&expected[0])["note"], "plain");
    let shown = String::from_utf8_lossy(export);
    for input in [
        file(export),
        Input::reader("in", Cursor::new(export.to_vec())),
    ] {
        let found = rig.outcomes(input);
        assert_eq!(
            found
                .iter()
                .zip(&expected)
                .find(|(found, expected)| found != expected),
            None,
            "in:\n{shown}"
        );
        assert_eq!(found.len(), rows.len(), "in:\n{shown}");
    }
    let datums = |text: &[u8]| {
        rig.messages(text)
            .iter()
            .map(|message| hex(datum(message)))
            .collect::<Vec<_>>()
    };
    assert_eq!(datums(export), datums(records.as_bytes()));
}

#[track_caller]
fn gives_notes(export: &[u8], rows: &[Row]) {
    let found = Rig::through(&[("note", r#"["null", "string"]"#)]).outcomes(file(export));
    assert_eq!(
        found,
        rows.iter()
            .map(|row| json!({"note": row.note}).to_string())
            .collect::<Vec<_>>()
    );
}

#[track_caller]
fn is_refused(export: &[u8], why: &str) {
    whole_rows().reads(file(export), &[&format!("stop: {why}")]);
}

/// The rows whose note is not this one, and the SQL that selects them.
fn rows_without(note: &str) -> (Vec<Row>, String) {
    let id = NOTES.iter().position(|known| *known == Some(note)).unwrap();
    (
        rows().into_iter().filter(|row| row.id != id).collect(),
        format!("FROM awkward WHERE id <> {id} ORDER BY id"),
    )
}

const ALL: &str = "SELECT * FROM awkward ORDER BY id";

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn each_export_of_postgresql_gives_the_tables_values_or_is_refused() {
    let database = Database::postgres();
    let psql = |options: &[&str], sql: &str| {
        database.client(options, &format!("SET timezone = 'Asia/Kathmandu';\n{sql}"))
    };
    let row_sql = |row: &Row| {
        row.sql(
            |hex| format!("'\\x{hex}'"),
            |hex| format!("convert_from('\\x{hex}', 'UTF8')"),
        )
    };
    let values: Vec<String> = rows().iter().map(row_sql).collect();
    database.client(
        &[],
        &format!(
            "SET timezone = 'UTC'; DROP TABLE IF EXISTS awkward;
             CREATE TABLE awkward (id int, note text, amount numeric(9, 3), data bytea, made_at timestamptz, is_done bool);
             INSERT INTO awkward VALUES {};",
            values.join(", ")
        ),
    );
    let copy = |query: &str, options: &str| {
        psql(
            &["-q"],
            &format!("COPY ({query}) TO STDOUT WITH ({options});"),
        )
    };

    let rig = whole_rows();
    for options in [
        "FORMAT csv, HEADER",
        "FORMAT csv, HEADER, FORCE_QUOTE *",
        "FORMAT csv, HEADER, NULL 'NULL'",
        "FORMAT text, HEADER",
    ] {
        gives_rows(&rig, &copy(ALL, options), &rows());
    }
    for options in ["FORMAT csv, HEADER", "FORMAT text, HEADER"] {
        gives_notes(
            &copy("SELECT note FROM awkward ORDER BY id", options),
            &rows(),
        );
    }
    // With no empty text in the table, nothing shows that an empty cell is its null.
    let (printable, from) = rows_without("");
    let export = copy(&format!("SELECT id, note {from}"), "FORMAT csv, HEADER");
    let notes = Rig::field(r#"["null", "string"]"#, r#""{{note}}""#);
    notes.reads(file(&export), &["stop: input.null_values"]);
    let outcomes = notes
        .set("input.null_values", "['']")
        .outcomes(file(&export));
    let expected = printable
        .iter()
        .map(|row| json!({"v": row.note}).to_string());
    assert_eq!(outcomes, expected.collect::<Vec<_>>());

    // Every amount has three decimals, and could be grouped digits in a table with no commas.
    for delimiter in ["';'", "'|'", "E'\\t'"] {
        let export = copy(ALL, &format!("FORMAT csv, HEADER, DELIMITER {delimiter}"));
        is_refused(&export, "input.decimal_mark");
        gives_rows(
            &whole_rows().set("input.decimal_mark", "point"),
            &export,
            &rows(),
        );
    }
    let with_backslash_n = copy(ALL, "FORMAT csv, HEADER, NULL '\\N'");
    is_refused(&with_backslash_n, "input.backslash");
    gives_rows(
        &whole_rows().set("input.backslash", "text"),
        &with_backslash_n,
        &rows(),
    );
    is_refused(
        &copy(ALL, "FORMAT text, HEADER, DELIMITER ','"),
        "input.backslash",
    );
    is_refused(
        &copy(ALL, "FORMAT text, HEADER, NULL 'NULL'"),
        "input.backslash",
    );
    is_refused(&copy(ALL, "FORMAT csv"), "no column");
    is_refused(&copy(ALL, "FORMAT text"), "no column");
    is_refused(&copy(ALL, "FORMAT binary"), "");

    // `psql --csv` quotes nothing for the sake of null, so one text always prints as null does.
    let (printable, from) = rows_without("");
    let csv = psql(&["-q", "--csv"], &format!("SELECT * {from};"));
    gives_rows(
        &whole_rows().set("input.null_values", "[]"),
        &csv,
        &printable,
    );
    let (printable, from) = rows_without("\\N");
    let csv = psql(
        &["-q", "--csv", "-P", "null=\\N"],
        &format!("SELECT * {from};"),
    );
    gives_rows(
        &whole_rows()
            .set("input.null_values", r"['\N']")
            .set("input.backslash", "text"),
        &csv,
        &printable,
    );

    for options in [
        &["-q"][..],
        &["-q", "-P", "footer=off"],
        &["-q", "-P", "border=0"],
        &["-q", "-P", "border=2"],
        &["-q", "-P", "linestyle=unicode"],
        &["-q", "-P", "format=wrapped", "-P", "columns=70"],
        &["-q", "--no-align"],
        &["-q", "--no-align", "-F", ","],
        &["-q", "--expanded"],
        &["-q", "--html"],
    ] {
        is_refused(&psql(options, &format!("{ALL};")), r"\copy");
    }
    is_refused(
        &psql(&["-q", "--expanded", "--no-align"], &format!("{ALL};")),
        "no column",
    );

    let hex_bytes = whole_rows().set("input.bytes", "hex");
    let as_json = |query: &str| psql(&["-q", "--no-align", "--tuples-only"], query);
    gives_rows(
        &hex_bytes,
        &as_json("SELECT row_to_json(a) FROM awkward a ORDER BY id;"),
        &rows(),
    );
    gives_rows(
        &hex_bytes,
        &as_json("SELECT json_agg(a ORDER BY id) FROM awkward a;"),
        &rows(),
    );

    let lists = Rig::through(&[
        ("n", "int"),
        (
            "notes",
            r#"["null", {"type": "array", "items": ["null", "string"]}]"#,
        ),
    ]);
    let arrays = "SELECT 1 AS n, array_agg(note ORDER BY id) AS notes FROM awkward UNION ALL VALUES (2, '{}'::text[]), (3, NULL)";
    let first = format!(r#"{{"n":1,"notes":{}}}"#, json!(&NOTES[..]));
    for options in ["FORMAT csv, HEADER", "FORMAT text, HEADER"] {
        lists.reads(
            file(copy(arrays, options)),
            &[&first, r#"{"n":2,"notes":[]}"#, r#"{"n":3,"notes":null}"#],
        );
    }
}

#[test]
#[ignore = "needs MariaDB; run scripts/test"]
fn each_export_of_mariadb_gives_the_tables_values_or_is_refused() {
    let database = Database::mariadb();
    let row_sql = |row: &Row| {
        row.sql(
            |hex| format!("X'{hex}'"),
            |hex| format!("CONVERT(X'{hex}' USING utf8mb4)"),
        )
    };
    let values: Vec<String> = rows().iter().map(row_sql).collect();
    database.client(
        &[],
        &format!(
            "CREATE OR REPLACE TABLE awkward
                 (id int, note text, amount decimal(9, 3), data blob, made_at datetime(6), is_done boolean);
             INSERT INTO awkward VALUES {};",
            values.join(", ")
        ),
    );

    // `--batch` prints the text NULL just as it prints null, so no reader can tell them apart.
    let (printable, from) = rows_without("NULL");
    let select = |options: &[&str], columns: &str| {
        database.client(options, &format!("SELECT {columns} {from};"))
    };
    let rig = whole_rows();
    gives_rows(&rig, &select(&["--batch"], "*"), &printable);
    gives_notes(&select(&["--batch"], "note"), &printable);
    // `--binary-as-hex` prints a null as it prints no bytes.
    let hex_blobs = database.client(
        &["--batch", "--binary-as-hex"],
        "SELECT data AS v FROM awkward WHERE id < 3;",
    );
    let blobs = Rig::through(&[("v", r#"["null", "bytes"]"#)]);
    blobs.reads(file(&hex_blobs), &["dead: input.bytes"; 3]);
    blobs.set("input.bytes", "hex").reads(
        file(&hex_blobs),
        &[r#""abc""#, "dead: HEX(column)", "dead: HEX(column)"],
    );

    is_refused(&select(&["--batch", "--raw"], "*"), "input.backslash");
    is_refused(
        &select(&["--batch", "--skip-column-names"], "*"),
        "no column",
    );
    for option in ["--table", "--vertical", "--xml", "--html"] {
        is_refused(&select(&[option], "*"), "mysql --batch");
    }

    let header = "SELECT 'id', 'note', 'amount', 'data', 'made_at', 'is_done' UNION ALL";
    let outfile = |query: &str, options: &str| {
        let path = database.new_file();
        database.client(
            &[],
            &format!(
                "SELECT * FROM ({query}) t INTO OUTFILE '{}' {options};",
                path.display()
            ),
        );
        std::fs::read(path).unwrap()
    };
    let with_header = format!("{header} SELECT * FROM awkward");
    is_refused(&outfile("SELECT * FROM awkward", ""), "no column");
    is_refused(&outfile(&with_header, ""), "backslash");
    let with_commas = outfile(&with_header, "FIELDS TERMINATED BY ','");
    is_refused(&with_commas, "null_values");
    let with_nulls = whole_rows().set("input.null_values", r"['\N']");
    let (_, stop) = with_nulls.encode(file(&with_commas));
    assert!(stop.unwrap().contains("backslash"));
    is_refused(
        &outfile(&with_header, "FIELDS TERMINATED BY ',' ENCLOSED BY '\"'"),
        "backslash",
    );

    let object = "JSON_OBJECT('id', id, 'note', note, 'amount', amount, 'data', HEX(data), 'made_at', made_at, 'is_done', is_done)";
    let lines = format!("SELECT {object} FROM awkward ORDER BY id;");
    let json = database.client(&["--batch", "--raw", "--skip-column-names"], &lines);
    gives_rows(&whole_rows().set("input.bytes", "hex"), &json, &rows());
}
