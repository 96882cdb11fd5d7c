"""A record and its bytes: framing, compression, and encoding and decoding Examples."""
