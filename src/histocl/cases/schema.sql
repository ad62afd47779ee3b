-- Each input, with its patient, hashes, state and files. Its name is its slide's id, made unique.
CREATE TABLE IF NOT EXISTS cases (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    name_key TEXT NOT NULL UNIQUE,
    slide_id TEXT NOT NULL,
    patient TEXT NOT NULL,
    site TEXT NOT NULL,
    search TEXT NOT NULL,
    asked TEXT NOT NULL,
    created TEXT NOT NULL,
    input_hash TEXT NOT NULL UNIQUE,
    draw REAL NOT NULL,
    state TEXT NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    error TEXT NOT NULL DEFAULT '',
    notes TEXT NOT NULL DEFAULT '',
    slide TEXT NOT NULL DEFAULT '',
    stamp TEXT NOT NULL DEFAULT '',
    copied_from TEXT NOT NULL DEFAULT '',
    features TEXT NOT NULL DEFAULT '',
    digest TEXT NOT NULL DEFAULT '',
    content TEXT NOT NULL DEFAULT ''
);
CREATE INDEX IF NOT EXISTS cases_by_content ON cases (content);
CREATE INDEX IF NOT EXISTS cases_by_state ON cases (state, tries, id);
CREATE INDEX IF NOT EXISTS cases_by_slide ON cases (slide);

-- Every review, whether it still stands, and the version that learned it.
CREATE TABLE IF NOT EXISTS reviews (
    id INTEGER PRIMARY KEY,
    case_number INTEGER NOT NULL REFERENCES cases ON DELETE CASCADE,
    created TEXT NOT NULL,
    task_id TEXT NOT NULL,
    task TEXT NOT NULL,
    task_group TEXT NOT NULL,
    label TEXT,
    reviewer TEXT NOT NULL,
    stands INTEGER NOT NULL DEFAULT 1,
    learned_in INTEGER
);
CREATE INDEX IF NOT EXISTS reviews_by_case ON reviews (case_number);

-- Every answer, with its version, the model's hash, and the fields of `predict` as JSON.
CREATE TABLE IF NOT EXISTS answers (
    id INTEGER PRIMARY KEY,
    case_number INTEGER NOT NULL REFERENCES cases ON DELETE CASCADE,
    created TEXT NOT NULL,
    version INTEGER NOT NULL,
    model_hash TEXT NOT NULL,
    task_id TEXT NOT NULL,
    task TEXT NOT NULL,
    task_group TEXT NOT NULL,
    told INTEGER NOT NULL,
    label TEXT,
    value REAL,
    probability REAL,
    status TEXT NOT NULL,
    decision TEXT NOT NULL,
    max_error REAL NOT NULL,
    sampled INTEGER NOT NULL,
    priority REAL,
    first INTEGER NOT NULL,
    latest INTEGER NOT NULL DEFAULT 1,
    review INTEGER,
    agrees INTEGER,
    fields TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS answers_by_case ON answers (case_number);

-- A hash of the name, size and time of each file taken from the inbox, and of each erased input.
CREATE TABLE IF NOT EXISTS inbox (key TEXT PRIMARY KEY) WITHOUT ROWID;
PRAGMA user_version = 1;
