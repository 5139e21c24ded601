"""How to run a model in each runtime without onnxdbg. A reproducer gets the text of one file."""
