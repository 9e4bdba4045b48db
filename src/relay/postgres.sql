CREATE TABLE {table} (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    schema_key varchar(255) COLLATE "C" NOT NULL,
    record text NOT NULL,
    message_id text,
    headers text,
    row_uuid uuid NOT NULL DEFAULT gen_random_uuid(),
    inserted_at timestamptz NOT NULL DEFAULT clock_timestamp()
) WITH (
    -- Vacuum early, and never take the lock that shrinking the file needs.
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    vacuum_truncate = false,
    toast.vacuum_truncate = false
);

-- The condition is always true. It keeps the planner from scanning this index to find an id.
CREATE INDEX {index} ON {table} (schema_key, id) WHERE schema_key >= '';

CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify(TG_TABLE_NAME, '');
    RETURN NULL;
END
$$;

CREATE TRIGGER avropub_notify AFTER INSERT ON {table}
    FOR EACH STATEMENT EXECUTE FUNCTION {function}();
