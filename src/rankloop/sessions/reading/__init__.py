"""Session logs from four formats. Each becomes batches of the same flat rows."""
