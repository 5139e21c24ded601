"""How to run a model in each runtime without onnxdbg. A reproducer is `script` and one more."""
