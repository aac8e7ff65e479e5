"""Raw logs to the interaction table, and the table to features."""
