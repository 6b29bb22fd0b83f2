"""GenICam cameras: vendor-independent logic, and one SDK adapter per vendor."""
