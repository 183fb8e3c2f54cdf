-- A line that is no commit of this format is left out here, and counted by the caller.
CREATE TABLE commits AS
FROM read_json(
    $path, format = 'newline_delimited', ignore_errors = true, hive_partitioning = false,
    maximum_object_size = $longest,
    columns = {
        serial: 'BIGINT', v: 'INTEGER', space: 'TEXT', name: 'TEXT', "offset": 'INTEGER',
        events: 'JSON[]'
    }
)
WHERE v = 1 AND name IS NOT NULL AND "offset" IS NOT NULL AND events IS NOT NULL;
