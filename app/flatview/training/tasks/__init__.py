"""Training tasks: the losses, optimizers and validation of each network."""
