"""Data over time: archives, erasure, backup and restore. Each can be killed and run again."""
