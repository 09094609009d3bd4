"""The one expression language, and its evaluation."""
