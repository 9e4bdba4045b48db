//! Database URLs, logins and TLS.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use avropub::DatabaseUrl;

use super::{numbers_project, run};
use crate::support::Project;
use crate::support::database::{Database, Kind};
use crate::tls::authority;

const ONE_ROW: &str = "SELECT 1 AS n, 'a' AS pad";

#[test]
fn a_url_is_shown_without_its_password() {
    for (text, shown) in [
        (
            "postgres://app:hunter2@db/lims",
            "postgres://app@db:5432/lims",
        ),
        (
            "postgresql://db:6432/lims?user=app&password=hunter2",
            "postgres://app@db:6432/lims",
        ),
        (
            "postgres://app:hunter2@/lims?host=/run/pg",
            "postgres://app@/lims?host=/run/pg",
        ),
        (
            "mysql2://app:hunter2@[::1]/lims?pool=5&encoding=utf8",
            "mysql://app@[::1]:3306/lims",
        ),
        (
            "mariadb://app:p@hunter2@db?ssl-mode=VERIFY_IDENTITY",
            "mysql://app@db:3306/",
        ),
    ] {
        let url: DatabaseUrl = text.parse().unwrap();
        assert_eq!(url.to_string(), shown);
        assert!(!format!("{url:?}").contains("hunter2"));
    }
}

#[test]
fn the_error_for_a_bad_url_never_shows_its_password() {
    let project = numbers_project();
    let misconfigured = numbers_project();
    for text in [
        "app:hunter2@db/lims",
        "password=hunter2",
        "oracle://app:hunter2@db/lims",
        "postgres://app:hunter2/lims",
        "postgres://app:12/hunter2@db/lims",
        "postgres://app:12?hunter2@db/lims",
        "postgres://app:12#hunter2@db/lims",
        "postgres://db/lims;password=hunter2",
        "postgres://db;password=hunter2/lims",
        "postgres://db/lims?password=a&hunter2=b",
        "postgres://db/lims?password=a#hunter2",
        "postgres://db/lims?pwd=hunter2",
        "postgres://db/lims?password:hunter2",
        "postgres://db/lims?sslrootcert=ca.pem?password=hunter2",
        "mysql://app:hunter2@db/lims?ssl-mode=sometimes",
        "mysql://app:hunter2@one,two/lims",
    ] {
        let error = text.parse::<DatabaseUrl>().expect_err(text);
        let given = run(&project, &format!("publish k --from {text}"), ONE_ROW);
        misconfigured.configure("relay.url", &format!("'{text}'"));
        let configured = misconfigured.run("check").exits(2).says("relay.url");
        let all = format!(
            "{error:?}{}{}",
            given.exits(2).says("--from").err,
            configured.err
        );
        assert!(!all.contains("hunter2"), "{all}");
    }
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn no_log_level_shows_a_password_or_a_row() {
    for kind in Kind::BOTH {
        let database = Database::fresh(kind);
        database.sql("CREATE TABLE t (n int, pad text); INSERT INTO t VALUES (1, 'confidential')");
        let mut project = numbers_project();
        project.set_variable("RUST_LOG", "trace");
        let publish = |project: &Project, url: &str| {
            run(
                project,
                &format!("publish k --from {url}"),
                "SELECT * FROM t",
            )
        };
        let wrong = database.url().replace(":test@", ":hunter2@");
        let refused = publish(&project, &wrong).exits(2).says("cannot log in to");
        assert!(!refused.err.contains("hunter2"), "{}", refused.err);

        let variable = if kind == Kind::Postgres {
            "PGPASSWORD"
        } else {
            "MYSQL_PWD"
        };
        project.set_variable(variable, "test");
        let published = publish(&project, &database.url().replace(":test@", "@")).exits(0);
        assert!(!published.err.contains("confidential"), "{}", published.err);
    }
}

#[test]
fn a_server_that_never_answers_is_given_up() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    for scheme in ["postgres", "mysql"] {
        let command = format!("encode k --from {scheme}://app@{address}/db?connect_timeout=0.2");
        run(&numbers_project(), &command, ONE_ROW)
            .exits(2)
            .says("no answer within 0.2 s");
    }
}

/// Has the server offer the certificate that `authority` made for `localhost`.
fn configure_tls(kind: Kind, authority: &Project, folder: &Path) {
    for name in ["ca.pem", "server.pem", "server.key"] {
        std::fs::copy(authority.path(name), folder.join(name)).unwrap();
    }
    // PostgreSQL wants a key that others cannot read. Under root, the server runs as `nobody`.
    let key = folder.join("server.key");
    std::fs::set_permissions(&key, std::fs::Permissions::from_mode(0o600)).unwrap();
    if rustix::process::geteuid().is_root() {
        let mut chown = std::process::Command::new("chown");
        assert!(chown.arg("nobody").arg(&key).status().unwrap().success());
    }
    let path = folder.display();
    let settings = match kind {
        Kind::Postgres => {
            let rules = "hostssl all guest all cert\nhost all test all scram-sha-256\n";
            std::fs::write(folder.join("hba.conf"), rules).unwrap();
            format!(
                "ssl = on\nssl_ca_file = '{path}/ca.pem'\nssl_cert_file = '{path}/server.pem'\n\
                 ssl_key_file = '{path}/server.key'\nhba_file = '{path}/hba.conf'\n"
            )
        }
        Kind::Mariadb => format!(
            "ssl_ca = {path}/ca.pem\nssl_cert = {path}/server.pem\nssl_key = {path}/server.key\n"
        ),
    };
    std::fs::write(folder.join("extra.conf"), settings).unwrap();
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn tls_always_verifies_the_server_and_can_show_a_client_certificate() {
    let (ours, other) = (authority(), authority());
    let file = |folder: &Project, name| folder.path(name).display().to_string();
    let (our_ca, other_ca) = (file(&ours, "ca.pem"), file(&other, "ca.pem"));
    for kind in Kind::BOTH {
        let database = Database::private_with(kind, |folder| configure_tls(kind, &ours, folder));
        let project = numbers_project();
        let encode = |url: String| run(&project, &format!("encode k --from {url}"), ONE_ROW);
        let by_address = database.url();
        let by_name = by_address.replace("127.0.0.1", "localhost");

        encode(by_name.clone()).exits(0);
        encode(format!("{by_name}?sslrootcert={our_ca}")).exits(0);
        encode(format!("{by_name}?ssl-ca={other_ca}"))
            .exits(2)
            .says("UnknownIssuer");
        encode(format!("{by_name}?ssl-ca=absent.pem"))
            .exits(2)
            .says("cannot read absent.pem");
        for mode in ["sslmode=prefer", "sslmode=require", "ssl-mode=VERIFY_CA"] {
            encode(format!("{by_name}?{mode}"))
                .exits(2)
                .says("UnknownIssuer");
            let wrong_name = encode(format!("{by_address}?{mode}&sslrootcert={our_ca}"));
            wrong_name.exits(2).says("not valid for name");
        }

        database.sql(match kind {
            Kind::Postgres => "CREATE USER guest",
            Kind::Mariadb => {
                "CREATE USER guest@'127.0.0.1' REQUIRE X509;
                 GRANT SELECT ON test.* TO guest@'127.0.0.1'"
            }
        });
        let as_guest = format!("{}?ssl-ca={our_ca}", by_name.replace("test:test", "guest"));
        encode(as_guest.clone()).exits(2).says("cannot log in");
        let (certificate, key) = (file(&ours, "guest.pem"), file(&ours, "guest.key"));
        encode(format!("{as_guest}&sslcert={certificate}&sslkey={key}")).exits(0);
    }
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn a_server_without_tls_is_refused_only_where_tls_is_required() {
    for kind in Kind::BOTH {
        let database = Database::fresh(kind);
        let project = numbers_project();
        let command = |mode| format!("encode k --from {}?sslmode={mode}", database.url());
        run(&project, &command("prefer"), ONE_ROW).exits(0);
        run(&project, &command("require"), ONE_ROW)
            .exits(2)
            .says("TLS");
    }
}
