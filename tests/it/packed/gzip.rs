//! gzip, in files and pipes.

use std::io::Write;

use super::{arrived, assert_resumes, gzip, written_by};
use crate::records::rig::{Rig, file, pipe};
use crate::support::wait_until;

fn rig() -> Rig {
    Rig::field("long", "'{{v}}'")
}

fn lines(count: usize) -> String {
    (0..count).map(|v| format!("{{\"v\": {v}}}\n")).collect()
}

#[test]
#[ignore = "needs the Python tools"]
fn any_text_may_be_packed_in_one_member_or_several() {
    let files = written_by(
        r#"
import gzip, pathlib

with gzip.open("named.gz", "wt", encoding="utf-16") as out:
    out.write("Title\r\n\r\nv;w\r\n1;a\r\n23;b\r\n")
members = [b'{"v": 1}\n{"v": 2', b"", b"3}\n"]
pathlib.Path("members.gz").write_bytes(b"".join(map(gzip.compress, members)))
"#,
    );
    rig()
        .gives(&files["named.gz"], &["1", "23"])
        .gives(&files["members.gz"], &["1", "23"])
        .gives(gzip(""), &[])
        .gives(gzip(gzip("v\n1\n")), &["stop: gzip inside gzip"])
        .reads(file(gzip("v\n1\n(1 row)\n")), &["stop: psql"]);
}

#[test]
fn wherever_an_archive_is_cut_the_run_stops_and_no_half_record_is_sent() {
    let archive = gzip("w,v\na,111\nb,222\nc,333");
    let rig = rig();
    for length in 2..archive.len() {
        rig.reads(file(&archive[..length]), &["stop: cut short"]);
        let mut outcomes = rig.outcomes(pipe(&archive[..length]));
        assert!(outcomes.pop().unwrap().contains("cut short"), "{length}");
        let whole = [r#"{"v":111}"#, r#"{"v":222}"#];
        assert_eq!(outcomes, whole[..outcomes.len()]);
    }
}

#[test]
fn nothing_is_sent_of_a_file_whose_checksum_fails() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(lines(30_000).as_bytes()).unwrap();
    let mut archive = encoder.finish().unwrap();
    let digit = archive.windows(3).position(|bytes| bytes == b"7}\n");
    archive[digit.unwrap()] = b'8';
    rig().reads(file(archive), &["stop: damaged"]);
}

#[test]
fn the_limit_of_a_record_counts_unpacked_bytes() {
    let mebibyte = gzip(vec![b'1'; 1 << 20]);
    let archive = [
        gzip("{\"v\": 1}\n"),
        mebibyte.repeat(17),
        gzip("\n{\"v\": 2}"),
    ]
    .concat();
    rig().reads(file(archive), &["1", "dead: larger than 16 MiB", "2"]);
}

#[test]
fn a_packed_file_resumes() {
    let project = rig().project;
    project.write("in", gzip(lines(2000)));
    assert_resumes(&project, 2000);
}

#[test]
fn a_stop_inside_a_pipe_settles_all_that_was_taken_and_says_where_it_ended() {
    let project = rig().project;
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    write!(encoder, "{}{{\"v\": 3", lines(30_000)).unwrap();
    encoder.flush().unwrap();
    let mut running = project.start("publish k --json");
    running.feed(encoder.get_ref());
    wait_until("the pipe is read", || running.unread_input() == 0);
    running.signal("TERM");
    let ran = running.wait_with_input_open().exits(2);
    let [confirmed, held, dead, _] = ran
        .says("line 30001: the run was stopped inside a gzip")
        .counts();
    assert_eq!((confirmed + held, dead), (30_000, 1));
}

#[test]
fn a_slow_packed_pipe_flows() {
    let project = rig().project;
    let mut running = project.start("publish k");
    running.feed(gzip(lines(2)));
    wait_until("a message arrives", || {
        !project.run("consume q --peek --limit 1").out.is_empty()
    });
    running.feed(gzip(lines(1)));
    running.wait().exits(0);
    assert_eq!(arrived(&project), [0, 1, 0]);
}
