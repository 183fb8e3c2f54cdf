"""Running users' functions: threads, timeouts and cancellation."""
