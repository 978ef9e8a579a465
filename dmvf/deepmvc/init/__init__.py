"""DeepMVC's first labels, found on a sample of the rows."""
