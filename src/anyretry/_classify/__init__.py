"""Which errors deserve a retry. Nothing here imports a client library, raises or warns."""
