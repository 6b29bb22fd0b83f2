"""The recording format: schema, reader, crash-safe writer and verification."""
