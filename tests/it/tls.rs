//! TLS with a private CA and client certificates, for the broker and for the registry.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::support::broker::{Node, Protocol, Topology};
use crate::support::{KEY, Project, aliquots, repository};

/// A folder with `ca.pem`, `server.pem`, `server.key`, `guest.pem` and `guest.key`.
pub fn authority() -> Project {
    let (folder, mut params) = (Project::empty(), CertificateParams::default());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(
        DnType::CommonName,
        format!("authority {}", fastrand::u32(..)),
    );
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    folder.write("ca.pem", ca.pem());
    for name in ["server", "guest"] {
        let (key, mut params) = (
            KeyPair::generate().unwrap(),
            CertificateParams::new(["localhost".to_owned()]).unwrap(),
        );
        params.distinguished_name.push(DnType::CommonName, name);
        folder.write(
            &format!("{name}.pem"),
            params.signed_by(&key, &ca).unwrap().pem(),
        );
        folder.write(&format!("{name}.key"), key.serialize_pem());
    }
    folder
}

fn trust(project: &Project, section: &str, ca: &Project, identity: Option<&Project>) {
    let path = |folder: Option<&Project>, name| {
        folder.map_or("null".into(), |folder| {
            folder.path(name).display().to_string()
        })
    };
    project.configure(
        &format!("{section}.ca_certificate"),
        &path(Some(ca), "ca.pem"),
    );
    project.configure(
        &format!("{section}.client_certificate"),
        &path(identity, "guest.pem"),
    );
    project.configure(
        &format!("{section}.client_key"),
        &path(identity, "guest.key"),
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_broker_is_verified_and_shown_the_client_certificate() {
    let (ours, other) = (authority(), authority());
    let ports = [(); 2]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|listener| listener.local_addr().unwrap().port());
    let [ca, certificate, key] =
        ["ca.pem", "server.pem", "server.key"].map(|name| ours.path(name).display().to_string());
    let node = Node::start(&format!(
        "listeners.ssl.1 = 127.0.0.1:{}\nstream.listeners.ssl.1 = 127.0.0.1:{}\nssl_options.cacertfile = {ca}\nssl_options.certfile = {certificate}\n\
         ssl_options.keyfile = {key}\nssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true\n",
        ports[0], ports[1]
    ));
    for (protocol, port) in [Protocol::Amqp, Protocol::Stream].into_iter().zip(ports) {
        let topology = Topology::of(protocol, node.port);
        let project = topology.project();
        let url = topology
            .url_via(port)
            .replace("amqp:", "amqps:")
            .replace("stream:", "stream+tls:");
        let publish = |host, ca, identity| {
            project.configure("amqp.broker.url", &url.replace("127.0.0.1", host));
            trust(&project, "amqp.broker", ca, identity);
            project.pipe("publish-volumes --json --wait 0", aliquots(0..500))
        };
        assert_eq!(
            publish("localhost", &other, Some(&ours))
                .exits(2)
                .says("UnknownIssuer")
                .counts(),
            [0; 4]
        );
        assert_eq!(
            publish("127.0.0.1", &ours, Some(&ours))
                .exits(2)
                .says("not valid for name")
                .counts(),
            [0; 4]
        );
        assert_eq!(
            publish("localhost", &ours, Some(&ours)).exits(0).counts(),
            [500, 0, 0, 0]
        );
        assert_eq!(
            publish("localhost", &ours, None)
                .exits(2)
                .says("TLS")
                .counts(),
            [0; 4]
        );
        assert_eq!(topology.first_arrivals(), (0..500).collect::<Vec<_>>());
    }
}

#[test]
fn a_registry_is_verified_and_shown_the_client_certificate() {
    let (ours, other, project) = (authority(), authority(), Project::shipped());
    project.configure(
        "amqp.schemas.registry_url",
        &format!("https://localhost:{}", serve_version_2(&ours)),
    );
    let encode = |ca, identity| {
        trust(&project, "amqp.schemas", ca, identity);
        project.pipe(&format!("encode {KEY}"), aliquots(0..1))
    };
    encode(&ours, Some(&ours)).exits(0);
    encode(&other, Some(&ours))
        .exits(2)
        .says("TLS")
        .says("UnknownIssuer");
    encode(&ours, None).exits(2);
    encode(&ours, Some(&other)).exits(2);
}

/// An HTTPS server that wants a client certificate, and gives every caller version 2. Returns its port.
#[allow(
    deprecated,
    reason = "these builders take ring, the only provider that is built"
)]
fn serve_version_2(folder: &Project) -> u16 {
    let certificate = |name| CertificateDer::from_pem_file(folder.path(name)).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate("ca.pem")).unwrap();
    let config = rustls::ServerConfig::builder().with_client_cert_verifier(
        rustls::server::WebPkiClientVerifier::builder(roots.into())
            .build()
            .unwrap(),
    );
    let config = Arc::new(
        config
            .with_single_cert(
                vec![certificate("server.pem")],
                PrivateKeyDer::from_pem_file(folder.path("server.key")).unwrap(),
            )
            .unwrap(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, body) = (
        listener.local_addr().unwrap().port(),
        std::fs::read_to_string(repository("wiremock-fixtures/__files/aliquot-v2.json")).unwrap(),
    );
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream = rustls::StreamOwned::new(
                rustls::ServerConnection::new(Arc::clone(&config)).unwrap(),
                socket,
            );
            if BufReader::new(&mut stream)
                .lines()
                .map_while(Result::ok)
                .any(|line| line.is_empty())
            {
                let _ = write!(
                    stream,
                    "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                    body.len()
                )
                .and_then(|()| stream.flush());
            }
        }
    });
    port
}
