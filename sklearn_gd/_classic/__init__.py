"""The textbook update, with exactly the settings given."""
