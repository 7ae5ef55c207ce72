"""From paths and URLs to bytes.

a step ──▶ reads.read ──▶ a local file, at once
               │
ReadAhead ──▶ client ── socket ──▶ server, a process with many threads ──▶ obstore, or a slow disk
"""
