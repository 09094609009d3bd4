"""The model file, and the domain of its states."""
