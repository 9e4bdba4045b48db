-- `hosts` is a JSON list of "host:port". An empty one is the local bus. A stream's name is in `exchange`.
CREATE TABLE destinations (
    id INTEGER PRIMARY KEY,
    hosts TEXT NOT NULL,
    vhost TEXT NOT NULL,
    exchange TEXT NOT NULL,
    is_stream INTEGER NOT NULL,
    UNIQUE (hosts, vhost, exchange, is_stream)
);

-- The held messages of one destination, schema key and priority, with their count and size.
CREATE TABLE lanes (
    id INTEGER PRIMARY KEY,
    destination INTEGER NOT NULL REFERENCES destinations,
    key TEXT NOT NULL,
    priority INTEGER NOT NULL,
    depth INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    UNIQUE (destination, key, priority)
);

-- Ids give the order. Times are microseconds since 1970. `route` is the properties as JSON.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    lane INTEGER NOT NULL,
    message_id BLOB NOT NULL,
    time INTEGER NOT NULL,
    route TEXT NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX outbox_by_lane ON outbox (lane, id);

-- A record has `first_run` (JSON) and its text in `payload`.
-- A message has `route`, `message_time` and its body in `payload`.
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
CREATE UNIQUE INDEX dead_letters_by_message ON dead_letters (message_id);

-- How far a run has come in a file. Its message ids are drawn from `seed`.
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
CREATE INDEX checkpoints_by_path ON checkpoints (path);

-- The answers that were given for idempotency keys, and the digest of each request.
CREATE TABLE answers (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL,
    answer BLOB NOT NULL,
    time INTEGER NOT NULL
);
CREATE INDEX answers_by_time ON answers (time);
