"""Replays, forks, pins and redrives of recorded runs."""
