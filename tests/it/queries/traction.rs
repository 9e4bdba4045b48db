//! The backfill query in `docs/traction.md`, on tables with the columns that it reads.

use super::run;
use crate::support::database::Database;
use crate::support::{Project, QUEUE, repository};

const TABLES: &str = "
CREATE TABLE samples (id bigint, name varchar(255));
INSERT INTO samples VALUES (1, 'oak'), (2, 'bee');
CREATE TABLE requests (requestable_type varchar(255), requestable_id bigint, sample_id bigint);
INSERT INTO requests VALUES
  ('Pacbio::Request', 11, 1), ('Pacbio::Request', 12, 2), ('Ont::Request', 11, 2);
CREATE TABLE tubes (id bigint, barcode varchar(255));
INSERT INTO tubes VALUES (1, 'TUBE-OAK'), (2, 'LIB-OAK'), (3, 'LIB-BEE'), (4, 'POOL'), (5, 'IDLE');
CREATE TABLE plates (id bigint, barcode varchar(255));
INSERT INTO plates VALUES (1, 'PLATE-BEE');
CREATE TABLE wells (id bigint, plate_id bigint);
INSERT INTO wells VALUES (1, 1);
CREATE TABLE container_materials (id bigint, container_type varchar(255), container_id bigint,
  material_type varchar(255), material_id bigint);
INSERT INTO container_materials VALUES (1, 'Tube', 5, 'Ont::Request', 11),
  (2, 'Tube', 1, 'Pacbio::Request', 11), (3, 'Well', 1, 'Pacbio::Request', 12);
CREATE TABLE pacbio_libraries (id bigint, pacbio_request_id bigint, tube_id bigint);
INSERT INTO pacbio_libraries VALUES (1, 11, 2), (2, 12, 3);
CREATE TABLE pacbio_pools (id bigint, tube_id bigint);
INSERT INTO pacbio_pools VALUES (1, 4), (2, 5);
CREATE TABLE pacbio_runs (id bigint, name varchar(255));
INSERT INTO pacbio_runs VALUES (1, 'RUN-318');
CREATE TABLE pacbio_plates (id bigint, pacbio_run_id bigint, plate_number int);
INSERT INTO pacbio_plates VALUES (1, 1, 2);
CREATE TABLE pacbio_wells (id bigint, pacbio_plate_id bigint, `row` char(1), `column` char(2));
INSERT INTO pacbio_wells VALUES (1, 1, 'A', '1'), (2, 1, 'B', '1');

CREATE TABLE aliquots (id bigint, aliquot_type int, source_type varchar(255), source_id bigint,
  used_by_type varchar(255), used_by_id bigint, volume float DEFAULT 12.3, concentration float,
  insert_size int, uuid varchar(255), updated_at datetime(6));
INSERT INTO aliquots (id, aliquot_type, source_type, source_id, used_by_type, used_by_id) VALUES
  (1, 0, 'Pacbio::Request', 11, NULL, NULL),
  (2, 1, 'Pacbio::Request', 11, 'Pacbio::Library', 1),
  (3, 1, 'Pacbio::Request', 12, 'Pacbio::Library', 2),
  (4, 0, 'Pacbio::Library', 1, NULL, NULL),
  (5, 1, 'Pacbio::Library', 1, 'Pacbio::Pool', 1),
  (6, 1, 'Pacbio::Library', 2, 'Pacbio::Pool', 1),
  (7, 1, 'Pacbio::Library', 1, 'Pacbio::Pool', 1),
  (8, 1, 'Pacbio::Request', 12, 'Pacbio::Pool', 2),
  (9, 0, 'Pacbio::Pool', 2, NULL, NULL),
  (10, 1, 'Pacbio::Pool', 1, 'Pacbio::Well', 1),
  (11, 1, 'Pacbio::Pool', 1, 'Pacbio::Well', 2),
  (12, 1, 'Pacbio::Library', 2, 'Pacbio::Well', 1),
  (13, 0, 'Pacbio::Library', 2, NULL, NULL),
  (14, 0, 'Pacbio::Pool', 3, NULL, NULL),
  (15, 1, 'Pacbio::Library', 2, 'Pacbio::Pool', 4);
UPDATE aliquots SET insert_size = id, uuid = UUID(),
  updated_at = '2026-09-15 13:05:10.25' + INTERVAL id SECOND;
UPDATE aliquots SET volume = NULL WHERE id = 13;
";

const SHOWN: [&str; 6] = [
    "aliquotType",
    "sourceType",
    "sourceBarcode",
    "sampleName",
    "usedByType",
    "usedByBarcode",
];

#[test]
#[ignore = "needs MariaDB"]
fn the_manuals_query_sends_each_publishable_aliquot_once_and_oldest_first() {
    let page = std::fs::read_to_string(repository("docs/traction.md")).unwrap();
    let (_, rest) = page.split_once("```sql\n").unwrap();
    let (sql, _) = rest.split_once("```").unwrap();
    let database = Database::mariadb();
    database.sql(TABLES);
    let project = Project::shipped();
    let url = database.url().replace("mysql:", "mysql2:");
    let command = format!("publish-volumes --pipeline volumes --json --from {url}");
    // The pool of aliquot 14 does not exist, which must not go unnoticed.
    let published = run(&project, &command, sql).exits(1).says("sourceBarcode");
    assert_eq!(published.counts(), [10, 0, 1, 0]);

    let received = project.run(&format!("consume {QUEUE} --timeout 0 --json"));
    let received = received.exits(0).lines();
    let mut found = Vec::new();
    for message in &received {
        let value = &message["value"];
        let fields = SHOWN.map(|name| value[name].as_str().unwrap());
        found.push(format!("{} {}", value["insertSize"], fields.join("|")));
    }
    assert_eq!(
        found,
        [
            "2 derived|request|TUBE-OAK|oak|library|LIB-OAK",
            "3 derived|request|PLATE-BEE|bee|library|LIB-BEE",
            "4 primary|library|LIB-OAK|oak|none|",
            "5 derived|library|LIB-OAK|oak|pool|POOL",
            "6 derived|library|LIB-BEE|bee|pool|POOL",
            "7 derived|library|LIB-OAK|oak|pool|POOL",
            "9 primary|pool|IDLE||none|",
            "10 derived|pool|POOL|oak: bee|run|RUN-318:2:A1",
            "11 derived|pool|POOL|oak: bee|run|RUN-318:2:B1",
            "12 derived|library|LIB-BEE|bee|run|RUN-318:2:A1",
        ]
    );
    assert_eq!(received[0]["value"]["volume"], 12.3);
    assert_eq!(
        received[0]["value"]["recordedAt"],
        "2026-09-15T13:05:12.250Z"
    );
}
