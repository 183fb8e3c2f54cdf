-- The runs that this batch adds to. A run's key is the serial number of its latest commit.
CREATE TABLE touched AS
SELECT name AS run_id, max(serial) AS key, min("offset") > 0 AS began_earlier,
    (md5_number_lower(name) >> 1)::BIGINT AS draw  -- a fixed random order, for samples
FROM commits WHERE space = 'run' GROUP BY name;

CREATE VIEW continued AS SELECT run_id FROM touched WHERE began_earlier;

-- The caller fills these in from earlier segments, if there are any.
CREATE TABLE superseded (run_id TEXT, key BIGINT, batches INTEGER[]);
CREATE TABLE recalled (run_id TEXT, position INTEGER, batch INTEGER, data JSON);
CREATE VIEW signed AS SELECT '' AS digest, '' AS signature LIMIT 0;
CREATE TABLE known (id TEXT);
-- And this from the settings: the tools that write, for one agent or with null for any.
CREATE TABLE declared (agent TEXT, tools TEXT[]);

CREATE VIEW unfound AS FROM continued ANTI JOIN superseded USING (run_id);

-- What the new segment will hold.
CREATE VIEW segment_replaced AS SELECT key FROM superseded;
