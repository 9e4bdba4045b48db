-- This step rewrites no held message, so it is quick and needs little room however large the outbox is.
-- A row that version 1 wrote therefore has a null `checksum`, and is not checked.
ALTER TABLE outbox ADD COLUMN checksum INTEGER;
ALTER TABLE answers ADD COLUMN checksum INTEGER;

-- `cause` is the name of a `CauseKind`, and `field` is the path of the field at fault.
ALTER TABLE dead_letters ADD COLUMN cause TEXT NOT NULL DEFAULT 'unknown';
ALTER TABLE dead_letters ADD COLUMN field TEXT;
ALTER TABLE dead_letters ADD COLUMN checksum INTEGER;

-- Two different messages may have one id.
DROP INDEX dead_letters_by_message;
CREATE INDEX dead_letters_by_message ON dead_letters (message_id);
CREATE INDEX spares_by_queue ON dead_letters (key, id) WHERE cause = 'spare';

-- `now` is the `@now` of the file's records, and `settings` (JSON) says how they were read.
-- `run` is the last run that named the file. It is alive while it holds the lock on `runs/<run>.lock`.
-- The file's held messages have outbox ids above `outbox_after` and up to `outbox_through`.
-- `purged` is set when a purge has deleted the last of them.
ALTER TABLE checkpoints ADD COLUMN now INTEGER;
ALTER TABLE checkpoints ADD COLUMN settings TEXT;
ALTER TABLE checkpoints ADD COLUMN run INTEGER;
ALTER TABLE checkpoints ADD COLUMN outbox_after INTEGER NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN outbox_through INTEGER NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN purged INTEGER NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN checksum INTEGER;

-- A checkpoint that was last saved before the oldest held message was made has none in the outbox.
UPDATE checkpoints SET outbox_through = (SELECT max(id) FROM outbox) WHERE time >= (SELECT min(time) FROM outbox);
