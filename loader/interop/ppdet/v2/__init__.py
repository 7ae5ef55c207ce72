"""What is particular to PaddleDetection 2.x."""
