collect_ignore = ["0.1.0"]
