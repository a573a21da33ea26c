"""How work reaches an array: labels, Dask blocks, threads and compiled loops. No science lives here."""
