"""The first look at the data, its weighting, and samples of its rows."""
