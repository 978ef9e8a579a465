"""The best candidates of each row, and neighbour graphs."""
