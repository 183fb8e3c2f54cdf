"""What people have said about failure modes, folded from the review's events."""
