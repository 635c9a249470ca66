"""The embedded store: SQLite segments take the writes, and are sealed into Parquet parts."""
