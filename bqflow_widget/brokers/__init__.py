"""A folder for each broker. Wire formats end here."""
