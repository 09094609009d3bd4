"""The compiled simulator of a model, and closed-loop missions."""
