//! Large bodies, many connections and slow clients.

use std::io::{Read, Write};

use super::client::{Answer, Service};
use super::{PUBLISH, arrived};
use crate::support::{Project, aliquot, aliquots, wait_until};

const MIB: usize = 1024 * 1024;

fn serve(settings: &str) -> (Project, Service) {
    let project = Project::shipped();
    project.configure("server", settings);
    let service = Service::start(&project);
    (project, service)
}

/// A record followed by spaces.
fn of_size(bytes: usize) -> String {
    let record = aliquot(0).to_string();
    record.clone() + &" ".repeat(bytes - record.len())
}

#[test]
fn a_client_that_sends_too_large_a_body_is_told_so() {
    let (project, service) = serve("{max_body_mib: 1}");
    service
        .post(PUBLISH, of_size(20 * MIB))
        .gives(413)
        .says("server.max_body_mib");
    let chunked = format!("{:x}\r\n{}\r\n0\r\n\r\n", MIB + 1, of_size(MIB + 1));
    service
        .post(PUBLISH, chunked)
        .without("Content-Length")
        .with("Transfer-Encoding", "chunked")
        .gives(413);
    service
        .post(PUBLISH, aliquots(0..1) + &"{}\n".repeat(100_000))
        .gives(413)
        .says("100000 records");
    service.post(PUBLISH, of_size(MIB)).gives(200);
    assert_eq!(arrived(&project).len(), 1);
}

#[test]
fn a_body_in_another_charset_or_encoding_is_refused() {
    let (_project, service) = serve("{}");
    let call = service.post(PUBLISH, aliquot(0));
    call.clone()
        .with("Content-Type", "text/csv; charset=latin1")
        .gives(415)
        .says("UTF-8");
    call.with("Content-Encoding", "br")
        .gives(415)
        .says("gzip or none");
}

#[test]
fn the_bodies_under_way_share_a_bounded_memory() {
    let (_project, service) = serve("{max_body_mib: 1, client_timeout: 2m}");
    let call = service.post(&format!("{PUBLISH}?dry_run=true"), of_size(MIB));
    let unfinished: Vec<_> = (0..9).map(|_| call.begin(1).unwrap()).collect();
    for stream in &unfinished {
        stream.set_nonblocking(true).unwrap();
    }
    let answered = || {
        unfinished
            .iter()
            .find(|stream| stream.peek(&mut [0]).is_ok())
    };
    wait_until("one is refused", || answered().is_some());
    let refused = answered().unwrap().try_clone().unwrap();
    refused.set_nonblocking(false).unwrap();
    Answer::read(refused)
        .unwrap()
        .is(503)
        .says("too many large requests");
    drop(unfinished);
    wait_until("there is room again", || call.send().unwrap().status == 200);
}

#[test]
fn connections_past_the_limit_are_told_to_come_back_and_health_checks_still_pass() {
    let (_project, service) = serve("{max_connections: 2, client_timeout: 2m}");
    let call = service.post(PUBLISH, aliquot(0));
    let unfinished = [call.begin(1).unwrap(), call.begin(1).unwrap()];
    assert_eq!(
        call.gives(503)
            .says("server.max_connections")
            .header("retry-after"),
        Some("2")
    );
    service.get("/healthz").gives(200);
    drop(unfinished);
    wait_until("there is room again", || call.send().unwrap().status == 200);
}

#[test]
fn a_client_that_stalls_while_it_sends_is_cut_off() {
    let (project, service) = serve("{client_timeout: 300ms}");
    let in_body = service.post(PUBLISH, aliquots(0..2)).begin(1).unwrap();
    let mut in_head = service.get("/v1/status").begin(2).unwrap();
    Answer::read(in_body)
        .unwrap()
        .is(408)
        .says("server.client_timeout");
    assert_eq!(in_head.read(&mut [0]).unwrap(), 0);
    assert_eq!(arrived(&project).len(), 0);
}

#[test]
fn a_client_that_reads_no_answers_loses_its_place() {
    let (_project, service) = serve("{max_connections: 1, client_timeout: 1s}");
    let mut deaf = service.get("/").without("Connection").begin(0).unwrap();
    // Far more pages than the sockets' buffers hold.
    deaf.write_all(
        "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
            .repeat(1500)
            .as_bytes(),
    )
    .unwrap();
    wait_until("its place is free", || {
        service.get("/v1/status").send().unwrap().status == 200
    });
    let mut pages = Vec::new();
    let _ = deaf.read_to_end(&mut pages);
    assert!(
        String::from_utf8_lossy(&pages)
            .matches("HTTP/1.1 200")
            .count()
            < 1500
    );
}
