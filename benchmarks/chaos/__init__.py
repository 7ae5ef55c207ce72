"""The parts of soak.py.

supervisor ── seed ──▶ trainer: draws a `scenario`, `drives` it with and without workers,
 │   │                    │      and `checks` the one against the other
 │   └── SIGINT, SIGKILL ─┴─▶ template ─▶ workers ─▶ readers
 └── stops and starts ──▶ `storage` servers ◀──────────┘

A scenario has a source from the `catalogue`, over the files of the `corpus`, one of the `chains` and `orders`, and
`rigging` for its faults.
"""
