"""Ways to look at a deployment from outside."""
