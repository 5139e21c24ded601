"""Python code as the other side: a PyTorch module that runs eagerly, or any function."""
