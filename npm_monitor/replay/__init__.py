"""A bag's samples to decisions, compared with what happened next."""
