"""The folder and the database: their durability, their format and its migrations."""
