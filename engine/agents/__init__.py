"""What a user declares: an agent, its checks, and the app that holds them."""
