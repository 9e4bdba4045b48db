PRAGMA foreign_keys = OFF;
PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE answers (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL,
    answer BLOB NOT NULL,
    time INTEGER NOT NULL
);
CREATE TABLE checkpoints (
    seed BLOB PRIMARY KEY,
    destination INTEGER NOT NULL REFERENCES destinations,
    key TEXT NOT NULL,
    path TEXT NOT NULL,
    digest TEXT NOT NULL,
    settled INTEGER NOT NULL DEFAULT 0,
    finished INTEGER NOT NULL DEFAULT 0,
    time INTEGER NOT NULL
);
INSERT INTO "checkpoints" VALUES(X'051FD627DF004E2FBD93CC161D8FE135',2,'volume_tracking','/lab/unfinished.json','34ae2b628c20b4a273e00899a701ebc2',1,0,1798877526039615);
CREATE TABLE dead_letters (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    destination INTEGER NOT NULL REFERENCES destinations,
    message_id BLOB NOT NULL,
    key TEXT NOT NULL,
    stage TEXT NOT NULL,
    error TEXT NOT NULL,
    source TEXT,
    time INTEGER NOT NULL,
    retries INTEGER NOT NULL,
    first_run TEXT,
    route TEXT,
    message_time INTEGER,
    payload BLOB NOT NULL
);
INSERT INTO "dead_letters" VALUES(1,1,X'5012D10AD2444C02A766D8695C328F9A','volume_tracking','encode','field volume: expected a number of at least 0, got "-1,5"','standard input line 2',1798877525901038,0,'{"pipeline":"volumes","input":{"timezone":"UTC","date_order":null,"decimal_mark":"comma","null_values":null,"encoding":null,"backslash":null},"layout":{"table":{"separator":59,"names":["aliquot_uuid","aliquot_type","source_type","source_barcode","sample_name","used_by_type","used_by_barcode","volume","concentration","insert_size","recorded_at"],"header":"aliquot_uuid;aliquot_type;source_type;source_barcode;sample_name;used_by_type;used_by_barcode;volume;concentration;insert_size;recorded_at","spare_cells":0,"padded":false,"all_named":false,"nulls":["NULL","\\N"],"backslash":"text"}}}',NULL,NULL,X'35643163376230652D386133342D346636622D396331322D3365376139306234643566313B7072696D6172793B706F6F6C3B623B733B6E6F6E653B3B2D312C353B3B3B32352E30382E323032362031303A3030');
INSERT INTO "dead_letters" VALUES(2,1,X'9E79967D145C4A599CA4DAA3C03900C7','volume_tracking','send','unroutable: no queue is bound to the exchange "traction" for routing key "" and subject "create-aliquot-in-mlwh"',NULL,1798877526133007,0,NULL,'{"key":"volume_tracking","exchange":"traction","routing_key":"","headers":{"encoder_type":"binary","subject":"create-aliquot-in-mlwh","version":1},"content_type":"avro/binary"}',1798877526131785,X'000000000E4839653739393637642D313435632D346135392D396361342D646161336330333930306337E6E1A5D7DA68105472616374696F6E4863346530396433352D376236322D343961312D386635652D323064386136623363393137020616545241432D322D31303737385175657263757320726F6275722031323A20426F6D62757320303037041852554E2D3331383A313A41310000C0400000E0EDDED29468');
CREATE TABLE destinations (
    id INTEGER PRIMARY KEY,
    hosts TEXT NOT NULL,
    vhost TEXT NOT NULL,
    exchange TEXT NOT NULL,
    is_stream INTEGER NOT NULL,
    UNIQUE (hosts, vhost, exchange, is_stream)
);
INSERT INTO "destinations" VALUES(1,'[]','','traction',0);
INSERT INTO "destinations" VALUES(2,'["127.0.0.1:1"]','/','traction',0);
CREATE TABLE lanes (
    id INTEGER PRIMARY KEY,
    destination INTEGER NOT NULL REFERENCES destinations,
    key TEXT NOT NULL,
    priority INTEGER NOT NULL,
    depth INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    UNIQUE (destination, key, priority)
);
INSERT INTO "lanes" VALUES(1,2,'volume_tracking',3,1,333);
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    lane INTEGER NOT NULL,
    message_id BLOB NOT NULL,
    time INTEGER NOT NULL,
    route TEXT NOT NULL,
    body BLOB NOT NULL
);
INSERT INTO "outbox" VALUES(1,1,X'B135670DA5184314B0EFF110DCB9946D',1798877526016229,'{"key":"volume_tracking","exchange":"traction","routing_key":"","headers":{"encoder_type":"binary","subject":"create-aliquot-in-mlwh","version":1},"content_type":"avro/binary"}',X'000000000E4862313335363730642D613531382D343331342D623065662D66313130646362393934366480E0A5D7DA68105472616374696F6E4861383366326336392D343164372D346530382D623561332D633936653166303237643834020416545241432D322D31303431205175657263757320726F6275722031320216545241432D322D3130373700004441023333AB4102F0DD01E08797F89368');
CREATE INDEX outbox_by_lane ON outbox (lane, id);
CREATE UNIQUE INDEX dead_letters_by_message ON dead_letters (message_id);
CREATE INDEX checkpoints_by_path ON checkpoints (path);
CREATE INDEX answers_by_time ON answers (time);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('dead_letters',2);
INSERT INTO "sqlite_sequence" VALUES('outbox',1);
COMMIT;
