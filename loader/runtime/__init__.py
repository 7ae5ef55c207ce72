"""The training process's side: sends tasks to the workers, and hands their batches to the loop."""
