"""The parts of soak.py.

supervisor ── seed ──▶ trainer: draws a `scenario` over the `corpus`, with `rigging` for its faults,
     │                    │      `drives` it with and without workers, and `checks` the one against the other
     └── SIGINT, SIGKILL ─┴─▶ template ─▶ workers
"""
