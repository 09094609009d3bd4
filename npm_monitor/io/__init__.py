"""Files, caches, YAML documents, CSV tables and HTML pages."""
