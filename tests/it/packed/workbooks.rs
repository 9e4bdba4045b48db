//! Workbooks that openpyxl, XlsxWriter and LibreOffice wrote.

use super::{arrived, assert_resumes, fixture, gzip, written_by};
use crate::records::rig::{DATE, Rig, TIMESTAMP, file, parse, record};
use crate::support::wait_until;

const CLEAN: &str = "barcode,name,volume,taken,passed
5012345678900,\"Zoë, 1\",0.3,2026-08-12,true
00042,,17.6,2026-08-25,false
";

fn samples() -> Rig {
    Rig::through(&[
        ("barcode", "string"),
        ("name", r#"["null", "string"]"#),
        (
            "volume",
            r#"{"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}"#,
        ),
        ("taken", DATE),
        ("passed", "boolean"),
    ])
}

fn field(ty: &str) -> Rig {
    Rig::field(ty, "'{{v}}'")
}

#[test]
#[ignore = "needs the Python tools"]
fn workbooks_as_people_save_them_give_the_messages_of_the_clean_file() {
    let files = written_by(
        r#"
import openpyxl.utils.datetime

head = ["Barcode", "Name", "Volume", "Taken", "Passed"]
one = [5012345678900, "Zoë, 1", 0.1 + 0.2, datetime.date(2026, 8, 12), True]
two = ["00042", None, 17.6, datetime.datetime(2026, 8, 25), False]
clean = [head, one, two]
openpyxl_book("openpyxl", clean)
openpyxl_book("iso dates", clean, lambda sheet: setattr(sheet.parent, "iso_dates", True))
xlsxwriter_book("xlsxwriter", clean)
xlsxwriter_book("inline strings", clean, constant_memory=True)
xlsxwriter_book("1904", clean, date_1904=True)
xlsxwriter_book("title", [["Samples"], ["Printed", datetime.date(2026, 9, 1)], [], *clean])
openpyxl_book("merged title", [["Samples"], *clean], lambda sheet: sheet.merge_cells("A1:E1"))
xlsxwriter_book(
    "blank rows and columns",
    [[], [], *([None, *row[:2], None, *row[2:]] for row in [head, one, [" "], two])],
)
xlsxwriter_book("header again", [head, one, head, two])
xlsxwriter_book("wrapped header", [["BAR\nCODE ", *head[1:]], one, two])
xlsxwriter_book("formatted blanks", [*clean, *[[(None, "0.00")] * 7] * 5])
xlsxwriter_book("zeros by format", [head, one, [(42, "00000"), *two[1:]]])
xlsxwriter_book(
    "shown otherwise",
    [head, [(one[0], "0.00E+00"), one[1], (0.3, "0%"), (one[3], "mmm-yy"), True], two],
)
xlsxwriter_book(
    "all text",
    [
        head,
        ["5012345678900", "Zoë, 1", "0,3", "12/08/2026", "yes"],
        ["00042", "NULL", "17,6", "25/08/2026", "no"],
    ],
)
xlsxwriter_book(
    "cached formula",
    clean,
    lambda book, sheet: sheet.write_formula("C2", "=0.1+0.2", None, 0.1 + 0.2),
)
xlsxwriter_book(
    "rich text",
    clean,
    lambda book, sheet: sheet.write_rich_string("B2", "Zoë", book.add_format({"bold": 1}), ", 1"),
)

def tall_rows(sheet):
    for column in "ABCDE":
        for row in (1, 3):
            sheet.merge_cells(f"{column}{row}:{column}{row + 1}")

openpyxl_book("rows of double height", [head, [], one, [], two], tall_rows)

def other_sheets(book, sheet):
    book.add_worksheet("Empty")
    lists = book.add_worksheet("Lists")
    lists.write_column(0, 0, ["a", "b"])
    lists.hide()
    chart = book.add_chart({"type": "bar"})
    chart.add_series({"values": "=Sheet1!$C$2:$C$3"})
    book.add_chartsheet().set_chart(chart)

xlsxwriter_book("other sheets", clean, other_sheets)
"#,
    );
    let rig = samples();
    let clean = rig.outcomes(file(CLEAN));
    assert!(
        clean[0].contains(r#""barcode":"5012345678900""#),
        "{clean:?}"
    );
    for (name, bytes) in &files.0 {
        assert_eq!(rig.outcomes(file(bytes)), clean, "{name}");
    }
    let [one, two] = [&clean[0], &clean[1]];
    rig.gives(gzip(&files["openpyxl"]), &[one, two]);
}

#[test]
fn libreoffice_s_formulas_give_their_results_and_an_error_is_a_dead_record() {
    let rig = samples();
    let clean = rig.outcomes(file(CLEAN));
    let error = "dead: in line 6: field volume: #DIV/0! is a spreadsheet's error";
    rig.gives(fixture("libreoffice.xlsx"), &[&clean[0], &clean[1], error]);
    // A column that the template does not read spoils nothing.
    Rig::field("long", "'{{barcode}}'")
        .gives(fixture("libreoffice.xlsx"), &["5012345678900", "42", "3"]);
}

#[test]
#[ignore = "needs the Python tools"]
fn a_cell_arrives_whole_or_is_a_dead_record() {
    let files = written_by(
        r##"
def column(name, *cells, **options):
    xlsxwriter_book(name, [["w", "v"], *(["x", cell] for cell in cells)], **options)

column(
    "numbers",
    999999999999999,
    1234567890123456,
    1 / 3,
    2.9999999999999996,
    1e-7,
    -0.5,
    (7, '"LAB-"000'),
    (1234567, "000-00"),
    (5, '0 "ml"'),
    (12, '"LAB-"0'),
    (12, '"P"General'),
    (12, "#0000"),
    (12, '"CHF "0'),
)
column(
    "times",
    (46259.5, "dd/mm/yyyy hh:mm"),
    (46259.5, "dd/mm/yyyy"),
    (0.39583333333333331, "h:mm"),
    (1.5208333333333333, "[h]:mm"),
    (59, "d/m/y"),
    (60, "d/m/y"),
    (61, "d/m/y"),
    (-1, "d/m/y"),
)
column("days", datetime.date(2026, 8, 25), (46259.5, "dd/mm/yyyy"), 46259, 2026)
column("births", 20000, 366, 60000)
column("mixed", 5, 5.5, "5", True)
column("zero", "=1+1", 0)
openpyxl_book("no result", [["w", "v"], ["x", "=1+1"], ["x", "#N/A"], ["x", None]])
xlsxwriter_book(
    "array", [["w", "v"]], lambda book, sheet: sheet.write_array_formula("B2:B3", "{=A2:A3}")
)
xlsxwriter_book("one column", [["v"], ["a"], [], ["v"], ["b"], [" "]])
"##,
    );
    let lost = "dead: has lost digits";
    field("string").gives(
        &files["numbers"],
        &[
            r#""999999999999999""#,
            lost,
            r#""0.333333333333333""#,
            r#""3""#,
            r#""1e-7""#,
            r#""-0.5""#,
            r#""LAB-007""#,
            r#""12345-67""#,
            r#""5""#,
            r#""LAB-12""#,
            r#""P12""#,
            r#""0012""#,
            r#""12""#,
        ],
    );
    let none = "dead: is none";
    let noon = r#""2026-08-25T12:00:00""#;
    field("string").gives(
        &files["times"],
        &[
            noon,
            noon,
            r#""09:30:00""#,
            r#""36:30:00""#,
            r#""1900-02-28""#,
            none,
            r#""1900-03-01""#,
            none,
        ],
    );
    let day = r#""2026-08-25""#;
    field(DATE).gives(
        &files["days"],
        &[day, "dead: 12:00", "dead: day number", "dead: a year"],
    );
    field(DATE).gives(&files["births"], &["dead: day number"; 3]);
    Rig::field(DATE, r#""{{time v unit='spreadsheet'}}""#).gives(
        &files["births"],
        &[r#""1954-10-03""#, r#""1900-12-31""#, r#""2064-04-08""#],
    );
    // A template that was written for the CSV of a sheet reads the sheet too.
    Rig::field(DATE, r#""{{time v format='%d/%m/%Y'}}""#).gives(
        &files["days"],
        &[day, day, "dead: %d/%m/%Y", "dead: %d/%m/%Y"],
    );
    field(TIMESTAMP)
        .set("input.timezone", "Europe/London")
        .gives(
            &files["days"],
            &[
                r#""2026-08-24T23:00:00Z""#,
                r#""2026-08-25T11:00:00Z""#,
                "dead: day number",
                "dead: a year",
            ],
        );
    field(r#"["string", "double", "boolean"]"#)
        .gives(&files["mixed"], &["5.0", "5.5", r#""5""#, "true"]);

    let uncalculated = "dead: saved without its result";
    let optional = field(r#"["null", "long"]"#);
    optional
        .gives(&files["zero"], &[uncalculated, "0"])
        .gives(&files["array"], &[uncalculated; 2])
        .gives(&files["no result"], &[uncalculated, "dead: #N/A", "null"]);
    optional
        .set("input.null_values", "['#N/A']")
        .gives(&files["no result"], &[uncalculated, "null", "null"]);
    field(r#"["null", "string"]"#).gives(
        &files["one column"],
        &[r#""a""#, "null", "dead: header again", r#""b""#],
    );
}

#[test]
#[ignore = "needs the Python tools"]
fn a_cell_that_is_merged_down_holds_for_its_rows_and_one_merged_across_is_not_guessed() {
    let files = written_by(
        r#"
rows = [
    ["v", "w", "x"],
    ["P1", "A1", 1],
    [None, "A2", 2],
    [None, "A3", 3],
    [None, "A4", 4],
    ["Total", None, 10],
]
openpyxl_book("in", rows, lambda sheet: [sheet.merge_cells(area) for area in ["A2:A4", "A6:B6"]])
"#,
    );
    Rig::field("string", "'{{v}}:{{w}}'").gives(
        &files["in"],
        &[
            r#""P1:A1""#,
            r#""P1:A2""#,
            r#""P1:A3""#,
            "dead: an empty cell",
            "dead: merged with the column to its left",
        ],
    );
}

#[test]
#[ignore = "needs the Python tools"]
fn rows_are_grouped_by_a_merged_cell_and_a_dead_group_is_shown_as_fields() {
    let files = written_by(
        r##"
rows = [["plate", "well"], ["P1", "A1"], [None, "A2"], ["P2", "A1"], [None, "#REF!"]]
openpyxl_book("in", rows, lambda sheet: [sheet.merge_cells(area) for area in ["A2:A3", "A4:A5"]])
"##,
    );
    let builder = "group_by: '{{plate}}'
fields:
  v: {$each: '{{@rows}}', $item: '{{well}}', $join: '+'}";
    let project = Rig::new(&record("R", &[("v", "string")]), builder).project;
    project.write("in", gzip(&files["in"]));
    project.run("publish k in").exits(1).says("#REF!");
    project.run("dlq retry --all").exits(1);
    assert_eq!(arrived(&project), ["A1+A2"]);
    let letter = &project.run("dlq list --json").lines()[0];
    assert_eq!(
        parse(letter["record"].as_str().unwrap()),
        parse(r##"[{"plate": "P2", "well": "A1"}, {"plate": "P2", "well": "#REF!"}]"##)
    );
}

#[test]
#[ignore = "needs the Python tools"]
fn the_header_follows_the_rules_of_any_table() {
    let files = written_by(
        r#"
xlsxwriter_book("missing", [[], ["u", "w"], [1, 2]])
xlsxwriter_book("twice", [["v", "v"], [1, 2]])
xlsxwriter_book("row above", [[1, 2, 3], ["u", "v", "w"], [1, 2, 3]])
xlsxwriter_book("unnamed", [["v"], [1], [2, None, "note"]])
xlsxwriter_book("empty", [])
"#,
    );
    field("long")
        .gives(
            &files["missing"],
            &["stop: line 2: the table has no column v"],
        )
        .gives(&files["twice"], &["stop: both named"])
        .gives(&files["row above"], &["stop: may be part of the table"])
        .gives(&files["unnamed"], &["1", "2"])
        .gives(&files["empty"], &[]);
    Rig::through(&[("v", "long")]).gives(&files["unnamed"], &["1", "dead: column 3 has no name"]);
}

#[test]
#[ignore = "needs the Python tools"]
fn one_of_several_sheets_must_be_named_and_its_dead_rows_are_retried() {
    let files = written_by(
        r#"
def august(book, sheet):
    book.add_worksheet("August").write_column(2, 0, ["v", 2, 2.5])

xlsxwriter_book("in", [["v"], [1]], august)
"#,
    );
    let project = field("long").project;
    project.write("in", &files["in"]);
    let several =
        "several sheets have data: Sheet1, August; choose one with input.sheet or --sheet";
    project.run("publish k in").exits(2).says(several);
    project
        .run("encode k in --sheet May")
        .exits(2)
        .says("its sheets are Sheet1, August");
    let ran = project.run("publish k in --sheet august").exits(1);
    ran.says("in line 5: field v").says("passed over 2 lines");
    project.configure("input.sheet", "Sheet1");
    project.run("publish k in").exits(0);
    assert_eq!(arrived(&project), [2, 1]);

    assert_eq!(
        project.run("dlq list --json").lines()[0]["record"],
        r#"{"v":2.5}"#
    );
    let mended = project.read("schemas/s/1.avsc").replace("long", "double");
    project.write("schemas/s/1.avsc", mended);
    project.run("dlq retry --all").exits(0);
    assert_eq!(arrived(&project), [2.5]);
}

#[test]
#[ignore = "needs the Python tools"]
fn each_sheet_has_a_checkpoint_of_its_own() {
    let files = written_by(
        r#"
def august(book, sheet):
    book.add_worksheet("August").write_column(0, 0, ["v", 3, 4, 5])

xlsxwriter_book("in", [["v"], [1], [2]], august)
"#,
    );
    let project = field("long").project;
    project.write("in", &files["in"]);
    for sheet in ["Sheet1", "August", "Sheet1", "august"] {
        let command = format!("publish k in --resume --sheet {sheet}");
        project.run(&command).exits(0);
    }
    assert_eq!(arrived(&project), [1, 2, 3, 4, 5]);
}

#[test]
#[ignore = "needs the Python tools"]
fn a_workbook_resumes_and_a_stop_in_half_a_piped_one_is_reported() {
    // Its filler does not pack, so the file has several of a snapshot's blocks.
    let files = written_by(
        r#"
import os

xlsxwriter_book("in", [["v", "w"], *([v, os.urandom(400).hex()] for v in range(1500))])
"#,
    );
    let project = field("long").project;
    project.write("in", &files["in"]);
    assert_resumes(&project, 1500);

    let mut running = project.start("publish k --json");
    running.feed(&files["in"][..1000]);
    wait_until("the pipe is read", || running.unread_input() == 0);
    running.signal("TERM");
    let ran = running.wait_with_input_open().exits(2);
    assert_eq!(ran.says("stopped inside a workbook").counts(), [0; 4]);
}

#[test]
#[ignore = "needs the Python tools"]
fn what_is_no_whole_xlsx_is_refused_by_its_cause_before_anything_is_sent() {
    let files = written_by(
        r#"
import pathlib

xlsxwriter_book("good", [["v"], [1234]])
sheet = "xl/worksheets/sheet1.xml"
rezip("good", "wide row", sheet, lambda xml: xml.replace(b"1234", b"1" * (65 << 20)))
rezip("good", "bomb", sheet, lambda xml: xml.replace(b"1234", b":row" * (33 << 20)))
rezip("good", "styles", "xl/styles.xml", lambda xml: xml + b" " * (17 << 20))
xlsxwriter_book("shared", [["v"], [1, *["text"] * 9000]])
rezip(
    "shared", "repeats", "xl/sharedStrings.xml", lambda xml: xml.replace(b"text", b"x" * (1 << 20))
)
with zipfile.ZipFile("good") as old, zipfile.ZipFile("stored", "w") as new:
    for name in old.namelist():
        new.writestr(name, old.read(name))
pathlib.Path("flipped").write_bytes(
    pathlib.Path("stored").read_bytes().replace(b"<v>1234", b"<v>1235")
)
for name, part in dict(zip="a.csv", xlsb="xl/workbook.bin").items():
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr(part, "v\n1\n")
"#,
    );
    let good = &files["good"];
    let rig = field("long");
    for (bytes, outcome) in [
        (&good[..good.len() - 30], "stop: cut short"),
        (&files["flipped"], "stop: the workbook is damaged"),
        (
            &files["wide row"],
            "stop: a row of the workbook unpacks to more than 64 MiB",
        ),
        (&files["bomb"], "stop: more than 200 times its size"),
        (&files["styles"], "stop: more than 16 MiB"),
        (&files["repeats"], "dead: larger than 16 MiB"),
        (&files["zip"], "stop: a zip archive"),
        (&files["xlsb"], "stop: .xlsb"),
        (&fixture("libreoffice.ods"), "stop: .ods"),
        (&fixture("libreoffice.xls"), "stop: old .xls"),
        (&fixture("password.xlsx"), "stop: has a password"),
    ] {
        rig.reads(file(bytes), &[outcome]);
    }
}
