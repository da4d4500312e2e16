"""Times the sending of CUDA tensors to another process, under unfrag and under PyTorch alone."""
