"""Why an exported graph gives other numbers than the Python code that it was made from."""
