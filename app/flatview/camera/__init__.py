"""Frame sources behind one `Camera` protocol: GenICam devices, the simulator and replay."""
