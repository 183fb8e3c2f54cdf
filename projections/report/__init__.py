"""The failure report: its figures, and the formats that show them."""
