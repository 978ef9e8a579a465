"""Local Collective Embeddings (Saveski and Mantrach, RecSys 2014)."""
