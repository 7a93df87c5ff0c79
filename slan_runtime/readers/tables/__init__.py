"""CSV, spreadsheets, Parquet and DataFrames to observations, stays and labels."""
