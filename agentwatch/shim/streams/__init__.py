"""Tools that are generators. A call lasts from the first piece to the generator's end."""
