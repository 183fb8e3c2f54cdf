"""DuckDB tables over a cache of Parquet segments, which follows the log and may be deleted."""
