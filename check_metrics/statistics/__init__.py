"""Pure functions on arrays. Importing one of these modules loads numpy."""
