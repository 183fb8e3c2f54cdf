"""For the tests of your own agents."""
