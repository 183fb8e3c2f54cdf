"""Workers: processes that take runs from the work queues and drive them."""
