"""The window of `flatview lightfield view`."""
