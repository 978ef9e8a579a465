"""Text files, Parquet, workbooks and data frames: wide tables and logs."""
