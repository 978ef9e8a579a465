"""Top-k: ranked lists, unranked selection, and the sparse searches that use them."""
