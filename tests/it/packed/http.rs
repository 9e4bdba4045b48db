//! Packed bodies of calls to the service.

use super::{arrived, gzip, written_by};
use crate::records::rig::Rig;
use crate::service::client::{Call, Service};
use crate::support::Project;

fn serve() -> (Project, Service) {
    let project = Rig::field("long", "'{{v}}'").project;
    project.configure("server", "{max_body_mib: 1}");
    let service = Service::start(&project);
    (project, service)
}

fn post(service: &Service, query: &str, content_type: &str, body: &[u8]) -> Call {
    let call = service.post(&format!("/v1/publish/k{query}"), "");
    call.with_body(body).with("Content-Type", content_type)
}

#[test]
fn a_body_may_have_the_encoding_gzip_and_its_limit_counts_unpacked_bytes() {
    let (project, service) = serve();
    let csv = |body: &[u8]| post(&service, "", "text/csv", body);
    let encoded = |body: &[u8]| csv(body).with("Content-Encoding", "gzip");
    // A repeat is the same call however it is packed.
    let members = [gzip("v\n1\n"), gzip("2\n")].concat();
    for call in [
        encoded(&members),
        encoded(&gzip("v\n1\n2\n")),
        csv(b"v\n1\n2\n"),
    ] {
        let answer = call.with("Idempotency-Key", "a").gives(200);
        assert_eq!(answer.counts(), [2, 0, 0, 0]);
    }
    encoded(&members[..members.len() - 1])
        .gives(400)
        .says("cut short");
    encoded(b"v\n1\n2\n3\n4\n5\n").gives(400).says("gzip");
    let bomb = gzip(format!("v\n1\n{}", " ".repeat(1 << 20)));
    encoded(&bomb).gives(413).says("server.max_body_mib");
    csv(&bomb).gives(413).says("more than 1 MiB");
    assert_eq!(arrived(&project), [1, 2]);
}

#[test]
#[cfg(feature = "xlsx")]
#[ignore = "needs the Python tools"]
fn a_body_may_be_a_workbook_or_a_container_within_the_same_limit() {
    const XLSX: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";
    let files = written_by(
        r#"
xlsxwriter_book(
    "book", [["v"], [1]], lambda book, sheet: book.add_worksheet("B").write_column(0, 0, ["v", 2])
)
rezip("book", "large book", "xl/worksheets/sheet2.xml", lambda xml: xml + b" " * (1 << 20))
container("avro", record(v="long"), [{"v": 3}])
container(
    "large avro", record(v="long", w="string"), [{"v": 4, "w": "x" * 1000}] * 2000, codec="deflate"
)
"#,
    );
    let (project, service) = serve();
    let sheet = |query: &str| post(&service, query, XLSX, &files["book"]);
    sheet("").gives(400).says("several sheets");
    sheet("?sheet=B").with("Idempotency-Key", "a").gives(200);
    sheet("?sheet=Sheet1")
        .with("Idempotency-Key", "a")
        .gives(409);
    post(&service, "", "application/avro", &files["avro"]).gives(200);
    post(&service, "?sheet=B", XLSX, &files["large book"]).gives(413);
    post(&service, "", "application/avro", &files["large avro"]).gives(413);
    assert_eq!(arrived(&project), [2, 3]);
}
