-- `postgres/v1.sql` has the same tables and columns as this format.

-- A batch of the history. `src/store/history_batch.rs` gives the form of `entries`. No entry is older
-- than `first_time` or newer than `last_time`. `left_out` counts those that could not be stored.
CREATE TABLE history (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    first_time INTEGER NOT NULL,
    last_time INTEGER NOT NULL,
    left_out INTEGER NOT NULL,
    checksum INTEGER NOT NULL UNIQUE,
    entries BLOB NOT NULL
);

-- Its one row has the size of the history, as `max_mib` measures it.
CREATE TABLE history_size (
    id INTEGER PRIMARY KEY,
    bytes INTEGER NOT NULL
);
INSERT INTO history_size VALUES (1, 0);

-- The schemas that routes name by their digests, each as JSON with all that it refers to.
CREATE TABLE history_schemas (
    digest INTEGER PRIMARY KEY,
    schema TEXT NOT NULL
);

-- `summary` is a dead letter's first problem without the record's values, by which it is grouped.
-- `bad_fields` (JSON) lists its problems, if it has more than one.
ALTER TABLE dead_letters ADD COLUMN summary TEXT;
ALTER TABLE dead_letters ADD COLUMN bad_fields TEXT;
