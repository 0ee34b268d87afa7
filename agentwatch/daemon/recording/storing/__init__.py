"""Between the recorder and the store: masking, a store that fails, and keeping it small."""
