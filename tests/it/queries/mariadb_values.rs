//! What each of MariaDB's types gives.

use avropub::Input;

use super::{
    DECIMAL, LOCAL_TIMESTAMP, LONG_MAP, LONG_TIMESTAMP, STRINGS, TIME, UUID, column_gives, query,
};
use crate::records::rig::{ANY, DATE, Rig};
use crate::support::database::Database;

/// A column's SQL type and its one value, and then an Avro type and the outcome.
type Case<'a> = (&'a str, &'a str, &'a str, &'a str);

/// Stores each case in the column `c0`, `c1` and so on of the table `t`, and reads it.
#[track_caller]
fn columns_give(database: &Database, cases: &[Case<'_>]) {
    let mut columns = Vec::new();
    for (index, (sql_type, ..)) in cases.iter().enumerate() {
        columns.push(format!("c{index} {sql_type}"));
    }
    let values: Vec<&str> = cases.iter().map(|(_, value, ..)| *value).collect();
    database.sql(&format!(
        "SET sql_mode = '', time_zone = '+05:00'; CREATE TABLE t ({}); INSERT INTO t VALUES ({})",
        columns.join(", "),
        values.join(", ")
    ));
    for (index, (_, _, ty, expected)) in cases.iter().enumerate() {
        column_gives(
            database,
            ty,
            &format!("SELECT c{index} AS v FROM t"),
            &[expected],
        );
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn numbers_keep_every_digit() {
    let database = Database::mariadb();
    let largest = "18446744073709551615";
    let large = "123456789012345678901234567890123456789012345.6789";
    columns_give(
        &database,
        &[
            ("BIT(8)", "49", "long", "49"),
            ("BIT(64)", largest, "string", &format!("\"{largest}\"")),
            ("BIT(1)", "1", "boolean", "true"),
            ("BIGINT", "-9007199254740993", "long", "-9007199254740993"),
            (
                "BIGINT UNSIGNED",
                largest,
                DECIMAL,
                &format!("\"{largest}.0000\""),
            ),
            (
                "BIGINT UNSIGNED",
                largest,
                "long",
                &format!("dead: {largest}"),
            ),
            ("INT UNSIGNED", "4294967295", "long", "4294967295"),
            ("MEDIUMINT", "-8388608", "int", "-8388608"),
            ("TINYINT UNSIGNED", "255", "int", "255"),
            ("TINYINT(1)", "0", "boolean", "false"),
            ("TINYINT(1)", "2", "boolean", "dead: 2"),
            ("TINYINT(1)", "2", "int", "2"),
            ("DECIMAL(65, 4)", large, DECIMAL, &format!("\"{large}\"")),
            ("DECIMAL(8, 2) ZEROFILL", "0.5", "string", r#""0.50""#),
            ("FLOAT", "1234.5678", "double", "1234.5677"),
            (
                "DOUBLE",
                "0.30000000000000004",
                "double",
                "0.30000000000000004",
            ),
            ("YEAR", "2026", "int", "2026"),
        ],
    );
    database.sql("CREATE VIEW seen AS SELECT COALESCE(c0, c0) AS v FROM t");
    for sql in [
        "SELECT v FROM seen",
        "SELECT v FROM (SELECT COALESCE(c0, c0) AS v FROM t) AS t",
        "SELECT MAX(c0) AS v FROM t",
        "SELECT COALESCE(c0, c0) AS v FROM t",
        "SELECT (SELECT c0 FROM t) AS v",
    ] {
        column_gives(&database, "long", sql, &["stop: CAST(v AS UNSIGNED)"]);
    }
    column_gives(
        &database,
        "long",
        "SELECT CAST(MAX(c0) AS UNSIGNED) AS v FROM t",
        &["49"],
    );
}

#[test]
#[ignore = "needs MariaDB"]
fn text_and_bytes_stay_what_they_are() {
    let uuid = "5d1c7b0e-8a34-4f6b-9c12-3e7a90b4d5f1";
    columns_give(
        &Database::mariadb(),
        &[
            ("TEXT", "''", ANY, r#""""#),
            ("TEXT", "NULL", ANY, "null"),
            ("TEXT", "'NULL'", ANY, r#""NULL""#),
            ("TEXT", "'[1]'", ANY, r#""[1]""#),
            ("TEXT", r"'a\tb\n\\ 🧪'", ANY, r#""a\tb\n\\ 🧪""#),
            (
                "VARCHAR(9) CHARACTER SET latin1",
                "'Müller'",
                ANY,
                r#""Müller""#,
            ),
            ("VARCHAR(9) COLLATE utf8mb4_bin", "'007'", ANY, r#""007""#),
            ("BLOB", "x'00ff0a'", "bytes", r#"{"$base64":"AP8K"}"#),
            ("VARBINARY(9)", "'abc'", "string", "dead: raw bytes"),
            ("UUID", &format!("'{uuid}'"), UUID, &format!("\"{uuid}\"")),
            ("INET6", "'::1'", "string", r#""::1""#),
            ("ENUM('2', '1')", "'1'", ANY, r#""1""#),
            ("SET('a', 'b', 'c')", "'c,a'", STRINGS, r#"["a","c"]"#),
            ("SET('a')", "''", STRINGS, "[]"),
            ("POINT", "POINT(1, 2)", "bytes", "stop: select ST_AsText(v)"),
        ],
    );
}

#[test]
#[ignore = "needs MariaDB"]
fn a_timestamp_is_an_instant_and_a_datetime_is_a_wall_clock() {
    let database = Database::mariadb();
    let time = "'2026-08-25 12:29:30.123456'";
    columns_give(
        &database,
        &[
            (
                "TIMESTAMP(6) NULL",
                time,
                LONG_TIMESTAMP,
                r#""2026-08-25T07:29:30.123456Z""#,
            ),
            (
                "TIMESTAMP NULL",
                "0",
                LONG_TIMESTAMP,
                "dead: 0000-00-00 does not exist",
            ),
            (
                "DATETIME(6)",
                time,
                LOCAL_TIMESTAMP,
                r#""2026-08-25T12:29:30.123456""#,
            ),
            ("DATETIME(6)", time, LONG_TIMESTAMP, "dead: input.timezone"),
            (
                "DATETIME",
                "'2026-08-25'",
                LOCAL_TIMESTAMP,
                r#""2026-08-25T00:00:00""#,
            ),
            ("DATE", "'9999-12-31'", DATE, r#""9999-12-31""#),
            (
                "DATE",
                "'2026-00-00'",
                DATE,
                "dead: 2026-00-00 does not exist",
            ),
            ("TIME(6)", "'23:59:59.000001'", TIME, r#""23:59:59.000001""#),
            ("TIME", "'00:00:00'", TIME, r#""00:00:00""#),
            ("TIME", "'24:00:00'", TIME, "dead: 24:00:00"),
            ("TIME", "'838:59:59'", TIME, "dead: 838:59:59"),
            ("TIME", "'-01:00:00'", TIME, "dead: -01:00:00"),
            ("TIME(1)", "'-100:00:00.5'", "string", r#""-100:00:00.500""#),
        ],
    );
    let nullable = format!(r#"["null", {LONG_TIMESTAMP}]"#);
    let sql =
        "SELECT IF(c0 = 0, NULL, c0) AS v FROM t UNION ALL SELECT IF(c1 = 0, NULL, c1) FROM t";
    column_gives(
        &database,
        &nullable,
        sql,
        &[r#""2026-08-25T07:29:30.123456Z""#, "null"],
    );
    let in_london = Rig::field(LONG_TIMESTAMP, "'{{v}}'").set("input.timezone", "Europe/London");
    in_london
        .reads(
            query(&database, "SELECT c0 AS v FROM t"),
            &[r#""2026-08-25T07:29:30.123456Z""#],
        )
        .reads(
            query(&database, "SELECT c2 AS v FROM t"),
            &[r#""2026-08-25T11:29:30.123456Z""#],
        );
}

#[test]
#[ignore = "needs MariaDB"]
fn json_is_found_even_by_a_user_who_may_only_select() {
    let database = Database::mariadb();
    let document = r#"{"a":9007199254740993}"#;
    columns_give(
        &database,
        &[
            ("JSON", &format!("'{document}'"), LONG_MAP, document),
            ("JSON", r#"'"12"'"#, ANY, r#""12""#),
            ("JSON", "'null'", ANY, "null"),
            (
                "LONGTEXT COLLATE utf8mb4_bin",
                r#"'"12"'"#,
                ANY,
                r#""\"12\"""#,
            ),
        ],
    );
    database.sql("CREATE VIEW seen AS SELECT c0 FROM t");
    for sql in [
        "SELECT JSON_OBJECT('a', 9007199254740993) AS v",
        "SELECT c0 AS v FROM seen",
        "SELECT v FROM (SELECT c0 AS v FROM t LIMIT 1) AS t",
    ] {
        column_gives(&database, LONG_MAP, sql, &[document]);
    }
    column_gives(
        &database,
        "string",
        "SELECT CONCAT('[1,', '  2]') AS v",
        &[r#""[1,  2]""#],
    );

    let name = &database.name;
    database.sql(&format!(
        "GRANT SELECT ON {name}.* TO {name}@'127.0.0.1' IDENTIFIED BY 'p'"
    ));
    let url = database.url().replace("test:test", &format!("{name}:p"));
    let rows = Input::query(&url.parse().unwrap(), "SELECT C1 AS v FROM t");
    Rig::field(ANY, "'{{v}}'").reads(rows, &[r#""12""#]);
    database.sql(&format!("DROP USER {name}@'127.0.0.1'"));
}
