-- `bindings` is JSON. A temporary queue has the id of its subscription as `owner`.
-- One that `watches` gets copies, and does not count as a route.
CREATE TABLE queues (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    bindings TEXT NOT NULL,
    priorities INTEGER NOT NULL DEFAULT 0,
    owner INTEGER,
    watches INTEGER NOT NULL DEFAULT 0
);

-- A subscription is alive while its process holds the lock on `subscriptions/<id>.lock`.
CREATE TABLE subscriptions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    queue TEXT NOT NULL,
    pid INTEGER NOT NULL,
    time INTEGER NOT NULL
);

-- A queue gives its messages by `priority`, lowest first, then by `id`. `taken_by` is the
-- subscription that has not acknowledged it yet, or 0. Times are microseconds since 1970.
CREATE TABLE messages (
    id INTEGER PRIMARY KEY,
    queue INTEGER NOT NULL,
    taken_by INTEGER NOT NULL DEFAULT 0,
    priority INTEGER NOT NULL,
    redelivered INTEGER NOT NULL DEFAULT 0,
    expires INTEGER,
    message_id BLOB NOT NULL,
    time INTEGER NOT NULL,
    route TEXT NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX messages_in_order ON messages (queue, taken_by, priority, id);
