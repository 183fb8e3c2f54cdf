"""The web console and the JSON API, which `backtrail serve` offers."""
