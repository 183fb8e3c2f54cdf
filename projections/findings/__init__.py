"""Says why a run failed when nothing raised an error. Pure functions of its writes."""
