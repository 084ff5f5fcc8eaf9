"""Many streams: routing, fields, limits, commands and status. No I/O, no threads and no clock."""
