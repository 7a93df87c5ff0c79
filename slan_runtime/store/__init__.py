"""The SQLite file that carries patients from call to call. All SQL is here."""
