"""How processes reach each other outside the log. Nothing here is a source of truth."""
