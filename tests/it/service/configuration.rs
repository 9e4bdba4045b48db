//! What the config's `enabled` and `server.token` mean for the service.

use super::client::Service;
use super::{PUBLISH, negative};
use crate::support::{Project, aliquots};

#[test]
fn a_dry_run_validates_when_the_config_is_not_enabled() {
    let project = Project::shipped();
    project.configure("enabled", "false");
    let service = Service::start(&project);
    let dry_run = format!("{PUBLISH}?dry_run=true");
    assert_eq!(service.post(&dry_run, aliquots(0..2)).gives(200).json()["valid"], 2);
    let refused = service.post(&dry_run, negative(0)).gives(422).json();
    assert!(refused["records"].to_string().contains("volume"), "{refused}");
}

#[test]
fn the_service_never_starts_with_an_empty_token() {
    for enabled in ["true", "false"] {
        for token in ["''", "null", "'${EMPTY}'", "'${UNSET:-}'", "'${EMPTY:?required}'"] {
            let mut project = Project::shipped();
            project.set_variable("EMPTY", "");
            project.configure("enabled", enabled);
            project.configure("server.token", token);
            project.run("serve --listen 127.0.0.1:0").exits(2).says("server.token").says("empty");
        }
    }
}
