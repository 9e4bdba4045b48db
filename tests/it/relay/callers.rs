//! The callers in `docs/database.md`, run as they are written.

use std::process::Command;

use serde_json::Value;

use super::for_each_database;
use super::rig::DRAIN;
use crate::support::database::{Database, Kind};
use crate::support::{Project, QUEUE, python, repository};

for_each_database! {
    the_rails_caller_publishes_what_it_commits,
    the_sql_caller_publishes_what_it_commits,
}

/// The first block of code under a heading of the manual.
fn caller(heading: &str) -> String {
    let manual = std::fs::read_to_string(repository("docs/database.md")).unwrap();
    let (_, section) = manual.split_once(&format!("### {heading}\n")).unwrap();
    let block = section.split("```").nth(1).unwrap();
    let (_language, code) = block.split_once('\n').unwrap();
    code.to_owned()
}

/// The shipped project, on a database that has the aliquot 7 and no outbox table yet.
fn application(database: &Database) -> Project {
    let time = match database.kind {
        Kind::Postgres => "timestamptz",
        Kind::Mariadb => "DATETIME(6)",
    };
    let zone = if database.kind == Kind::Postgres {
        "Z"
    } else {
        ""
    };
    database.sql(&format!(
        "CREATE TABLE aliquots (id integer PRIMARY KEY, aliquot_uuid text, aliquot_type text,
             source_type text, source_barcode text, sample_name text, used_by_type text,
             used_by_barcode text, volume decimal(8, 2), recorded_at {time});
         INSERT INTO aliquots VALUES (7, '5d1c7b0e-8a34-4f6b-9c12-3e7a90b4d5f1', 'primary',
             'library', 'TRAC-2-1', 'Müller''s', 'none', '', 50, '2026-09-14 10:42:30.125{zone}')"
    ));
    let project = Project::shipped();
    project.configure("relay.url", &database.url());
    project.write("outbox.sql", project.run("relay --sql").exits(0).out);
    project
}

#[track_caller]
fn succeed(project: &Project, command: &mut Command) {
    let output = command.current_dir(project.path("")).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
}

#[track_caller]
fn assert_one_change_arrives(project: &Project) {
    assert_eq!(project.run(DRAIN).exits(0).counts(), [1, 0, 0, 0]);
    let consume = format!("consume {QUEUE} --limit 1");
    let value: &Value = &project.run(&consume).exits(0).lines()[0]["value"];
    assert_eq!(value["volume"], 12.5);
    assert_eq!(value["sampleName"], "Müller's");
    assert_eq!(value["recordedAt"], "2026-09-14T10:42:30.125Z");
}

fn the_rails_caller_publishes_what_it_commits(kind: Kind) {
    let database = Database::fresh(kind);
    let project = application(&database);
    let url = database.url().replace("mysql:", "mysql2:");
    let code = caller("Rails");
    let script = format!(
        r#"require "active_record"
        require "active_support/core_ext/object/json"
        ActiveRecord::Base.establish_connection("{url}")
        ActiveRecord::Migration.new.execute(File.read("outbox.sql"))
        class ApplicationRecord < ActiveRecord::Base
          self.abstract_class = true
        end
        {code}
        Aliquot.transaction do
          Aliquot.find(7).update!(volume: 1)
          raise ActiveRecord::Rollback
        end
        Aliquot.find(7).update!(volume: 12.5)"#
    );
    succeed(&project, Command::new("ruby").args(["-e", &script]));
    assert_one_change_arrives(&project);
}

fn the_sql_caller_publishes_what_it_commits(kind: Kind) {
    let database = Database::fresh(kind);
    let project = application(&database);
    database.sql(&project.read("outbox.sql"));
    let code = caller(match kind {
        Kind::Postgres => "SQL on PostgreSQL",
        Kind::Mariadb => "SQL on MySQL",
    });
    database.sql(&code.replace("COMMIT", "ROLLBACK"));
    database.sql(&code);
    assert_one_change_arrives(&project);
}

#[test]
#[ignore = "needs PostgreSQL and the Python tools"]
fn the_django_caller_publishes_what_it_commits() {
    let database = Database::postgres();
    let project = application(&database);
    let (name, port, code) = (&database.name, database.port(), caller("Django"));
    let script = format!(
        r#"
import django
from django.conf import settings
from django.db import migrations, models

settings.configure(DATABASES={{"default": dict(
    ENGINE="django.db.backends.postgresql", HOST="127.0.0.1", PORT={port}, NAME="{name}",
    USER="test", PASSWORD="test",
)}})
django.setup()
{code}
with connection.schema_editor() as editor:
    migrations.RunSQL(open("outbox.sql").read()).database_forwards("lims", editor, None, None)

texts = "aliquot_uuid aliquot_type source_type source_barcode sample_name used_by_type"
Aliquot = type("Aliquot", (models.Model,), dict(
    {{name: models.TextField() for name in [*texts.split(), "used_by_barcode"]}},
    volume=models.DecimalField(max_digits=8, decimal_places=2),
    recorded_at=models.DateTimeField(),
    Meta=type("Meta", (), dict(app_label="lims", db_table="aliquots")),
    __module__=__name__,
))
aliquot = Aliquot.objects.get(id=7)
with transaction.atomic():
    save_and_publish(aliquot)
    transaction.set_rollback(True)
aliquot.volume = 12.5
save_and_publish(aliquot)
"#
    );
    succeed(&project, python().args(["-c", &script]));
    assert_one_change_arrives(&project);
}
