"""Acknowledged delivery: each row of a client enters the state exactly once, whatever is killed and when.

1. `inputs.ack_endpoint` receives a client's numbered messages. `ingest` passes the new ones to the engine.
2. `journal` appends them to the write-ahead log. When they are durable, the client is acknowledged.
3. A snapshot records the journal position that it includes, and is written once that position is durable.
4. After a crash, `replay` passes each journal entry to the streams whose snapshots do not include it.
"""
