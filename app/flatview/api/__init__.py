"""The public Python interface, which `flatview` exports."""
