"""What is in Python already (dicts, Arrow tables, data frames, Hugging Face datasets), and Parquet files."""
