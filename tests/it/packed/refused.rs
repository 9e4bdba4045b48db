//! Formats that are known and not read.

use super::{fixture, gzip, written_by};
use crate::records::rig::{Rig, file};

#[test]
#[ignore = "needs the Python tools"]
fn a_known_format_is_refused_by_its_name_also_inside_gzip() {
    let files = written_by(
        r#"
import bz2, cramjam, lzma, pathlib, sqlite3, tarfile

table = b"v\na\n"
for name, pack in dict(
    bz2=bz2.compress, xz=lzma.compress, zst=cramjam.zstd.compress, lz4=cramjam.lz4.compress
).items():
    pathlib.Path(name).write_bytes(bytes(pack(table)))
sqlite3.connect("db").execute("create table t (v)")
with tarfile.open("tar", "w") as archive:
    archive.add("xz")
"#,
    );
    let rig = Rig::field("string", "'{{v}}'");
    for (bytes, name) in [
        (fixture("table.parquet"), "Parquet"),
        (fixture("table.orc"), "ORC"),
        (fixture("table.arrow"), "Arrow"),
        (fixture("table.arrows"), "Arrow"),
        (files["bz2"].clone(), "bzip2"),
        (files["xz"].clone(), "xz"),
        (files["zst"].clone(), "zstd"),
        (files["lz4"].clone(), "lz4"),
        (files["db"].clone(), "SQLite"),
        (files["tar"].clone(), "tar archive"),
        (b"%PDF-1.7\n1 0 obj\n".to_vec(), "PDF"),
    ] {
        let refusal = format!("stop: {name}");
        rig.reads(file(&bytes), &[&refusal]);
        rig.reads(file(gzip(&bytes)), &[&refusal]);
    }
}

#[test]
fn a_table_may_start_with_the_letters_of_a_format() {
    let rig = Rig::field("string", "'{{v}}'");
    for word in ["ORCID", "PAR1", "BZh", "ARROW1", "PK", "Object"] {
        rig.gives(format!("{word},v\n1,a\n"), &[r#""a""#]);
    }
}
