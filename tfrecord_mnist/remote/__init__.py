"""Files at URLs: the drivers, listings, ranged reads, and the cache of local copies."""
