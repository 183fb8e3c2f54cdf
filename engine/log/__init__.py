"""The log: journals of commits, appended by compare-and-set."""
