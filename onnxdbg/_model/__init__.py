"""What a model is: its file, graphs, addresses, values and inputs. Nothing here runs it."""
