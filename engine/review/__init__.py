"""The failure review: reports, queries, notes and checks of old runs."""
